"""Tell whether a setting such as TF32, which lowers the precision of float32, is behind a mismatch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..arrays.fingerprints import fingerprint
from ..arrays.libraries import Library, imported_libraries
from ..comparison.evidence import with_evidence
from ..comparison.outputs import OutputComparison
from ..comparison.pair import SidePair
from ..findings import Cause, Finding, Hint
from ..results import OutputDiff, outputs_of
from ..running.runtime import Deadline
from ..running.side import Side

_TF32_REACH = 0.02  # TF32 keeps 10 bits, and errors add up over a few layers.
_FLOAT32_REACH = 1e-6  # Plain rounding explains this much.
_SINGLE, _DOUBLE = {"float32", "complex64"}, {"float64", "complex128"}


def _could_be_tf32(output: OutputDiff) -> bool:
    narrowest = set(output.dtypes) - _DOUBLE
    return bool(narrowest) and narrowest <= _SINGLE and _FLOAT32_REACH < output.share_of_range <= _TF32_REACH


def _tried_without(library: Library, pair: SidePair[Side], comparison: OutputComparison) -> Finding | None:
    """A setting is the cause if the check passes without it, and no suspect if the outputs stay the same."""
    assert comparison.score
    if not (advice := library.precision_hint()):
        return None
    if (switch := library.full_precision()) is None:
        return Hint(advice)
    with switch:
        score = pair.score(comparison.case)
        if fingerprint(score.posted) == fingerprint(comparison.score.posted):
            return None
        passes = with_evidence(pair, comparison.case, score).ok
    if not passes:
        return Hint(advice)
    # A side that fails only at first, or now and then, passes with the setting too.
    return None if pair.score(comparison.case).ok else Cause(f"it passes in full float32. {advice}")


def low_precision(pair: SidePair[Side], comparison: OutputComparison) -> list[Finding]:
    """A mere suspect is named only for a difference of the size that it could cause."""
    assert comparison.diff is not None
    found: list[Finding | None] = [Hint(advice) for side in pair.sides if (advice := side.runner.precision_hint())]
    found += [_tried_without(library, pair, comparison) for library in imported_libraries()]
    is_in_reach = all(output.ok or _could_be_tf32(output) for output in outputs_of(comparison.diff))
    return [each for each in dict.fromkeys(found) if each and (is_in_reach or isinstance(each, Cause))]


@contextlib.contextmanager
def in_full_precision(
    pair: SidePair[Side], comparison: OutputComparison, deadline: Deadline
) -> Iterator[tuple[Any, Any]]:
    """Give the outputs without such settings, under which every product would differ and hide the step at fault."""
    assert comparison.score
    libraries = imported_libraries() if deadline.allows(comparison.seconds) else []
    switches = [each.full_precision() for each in libraries if each.precision_hint()]
    with contextlib.ExitStack() as stack:
        for switch in filter(None, switches):
            stack.enter_context(switch)
        yield (pair.score(comparison.case) if any(switches) else comparison.score).outputs
