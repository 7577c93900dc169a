"""Compare today's output with that of the old code, leaf by leaf."""

import itertools
import pickle
from collections.abc import Sequence

from ...arrays.runs import Run
from ...equivalence.align import Unreadable
from ...equivalence.api import diff_of
from ...equivalence.judge import Rules, Score, judge
from ...equivalence.leaves import compare_values
from ...equivalence.rows import is_permuted, reordering
from ...errors import PerfguardError
from ...findings import Finding, Note
from ...log import logger
from ...results import difference_text
from ...wording import some
from .findings import LeftOut
from .revisions import FirstCall, Process, Revisions

__tracebackhide__ = True

_MOST_NOTED_LEAVES = 1000  # A note is not worth comparing a tree of a million objects.
_REPEATS = 2  # The old code runs so often again in fresh processes, as a random leaf may come out the same once.


def note_changed_outputs(rules: Rules, pickles: tuple[bytes | None, bytes | None]) -> list[Finding]:
    """For a benchmark, whose result is no part of the verdict."""
    if pickles[0] is None or pickles[1] is None or pickles[0] == pickles[1]:
        return []
    try:
        compared = compare_values(pickle.loads(pickles[0]), pickle.loads(pickles[1]), rules.tolerances)
        diff = diff_of(itertools.islice(compared, _MOST_NOTED_LEAVES), explain=False)
    except Exception:
        logger.debug("a benchmark's results cannot be compared", exc_info=True)
        return []
    size = f" (max abs diff {difference_text(diff.max_abs)})" if diff.max_abs else ""
    return (
        []
        if diff.ok
        else [Note(f"the result differs from that of the {rules.sides[0].label}{size}; only time is gated")]
    )


def _judged(runs: tuple[Run, Run], rules: Rules) -> Score:
    if isinstance(output := runs[0].output, Unreadable) and not runs[0].changes:
        raise PerfguardError(_nothing_remains(rules.sides[0].label, (), [output.why]))
    return judge(*runs, rules)


def _part(run: Run, position: int | None) -> Run:
    part: Run = run if position is None or isinstance(run.output, Unreadable) else run.output[position]
    return part


def _refuse_rows_in_any_order(score: Score, repeated: object) -> None:
    """Leaving out each column that does not repeat would leave out the whole table."""
    try:
        compared = compare_values(score.posted[0], repeated, score.rules.tolerances._replace(per_output=()))
        leaves = [leaf for leaf in compared if leaf.pair.table]
    except PerfguardError:
        return
    cause = reordering(leaves) if leaves else None
    if cause or any(map(is_permuted, leaves)):
        fix = cause or "its rows stand in another order; sort them inside the side, or in post="
        raise PerfguardError(f"two runs of the {score.rules.sides[0].label} give a table that cannot be gated: {fix}")


def judge_against_old(
    runs: tuple[Run, Run], rules: Rules, call: FirstCall, revisions: Revisions, position: int | None = None
) -> Score | None:
    """Judge the runs, or one ``position`` in a pass over cases. Give None if neither returns or changes anything.

    The score's rules leave out the leaves that the old code does not repeat.
    """
    runs = _part(runs[0], position), _part(runs[1], position)
    if all(run.output is None and not run.changes for run in runs) and not rules.options.has_own_judge:
        return None
    if (score := _judged(runs, rules)).ok:
        return score
    # Earlier calls leave state behind, such as a generator's. Only first calls in new processes are alike.
    with revisions.sides(call, Process("old"), Process("current")) as (old, current):
        runs = _part(old.first_run, position), _part(current.first_run, position)
    score = _judged(runs, rules)
    for _ in range(_REPEATS):
        if score.ok:
            break
        # This comes after today's call, so a clock that has moved on for that one has moved on here too.
        with revisions.sides(call, Process("old")) as (again,):
            repeated = score.as_reference(_part(again.first_run, position))
        if not_repeated := score.not_repeated_in(repeated):
            _refuse_rows_in_any_order(score, repeated)
            score = judge(*runs, score.rules.leaving_out(not_repeated))
    return score


def left_out_of(score: Score) -> list[Finding]:
    """Name the leaves that were not compared, and raise if no other remains."""
    old, varying = score.rules.sides[0], tuple(sorted(score.rules.left_out))
    pairs = (leaf.pair for leaf in score.leaves)
    unreadable = {pair.name: pair.reference.why for pair in pairs if isinstance(pair.reference, Unreadable)}
    if not (varying or unreadable):
        return []
    if score.is_blind:
        raise PerfguardError(_nothing_remains(old.label, varying, list(unreadable.values())))
    return [LeftOut(old, varying, unreadable)]


def _nothing_remains(side: str, varying: Sequence[str], reasons: Sequence[str]) -> str:
    if varying:
        cause, fix = f"two runs of it differ in {some(varying)}", "Seed what the test builds, such as a model's weights"
    else:
        cause, fix = reasons[0], "Return plain values"
    return (
        f"no part of the output can be compared with that of the {side}, since {cause}. "
        f"{fix}, or pass check=False to gate the time alone."
    )
