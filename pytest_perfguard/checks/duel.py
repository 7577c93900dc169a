"""What the checks share: outputs first, then speed."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..arrays.copies import copy_inputs
from ..backends.state import limit_threads
from ..errors import PerfguardError
from ..options import CHECK_LIMITS
from ..results import diff_lines, with_hints
from ..wording import error_line
from .case import Case, Outcome, Runtime
from .causes import SLOWEST_TO_RERUN, find_causes
from .memory import judge_memory
from .outputs import Duel, custom_objection
from .profiling import explain_slowness
from .side import Side, SideRaisedError
from .speed import Limit, judge_speed


def judge_outputs(duel: Duel, outcome: Outcome, runtime: Runtime) -> None:
    __tracebackhide__ = True
    start = runtime.clock.now()
    if duel.options.check is False:
        for side in duel.sides:
            side.output(outcome.inputs, keep=False)
        return
    outputs = duel.run(outcome.inputs)
    is_quick = runtime.clock.now() - start < SLOWEST_TO_RERUN
    judge_given_outputs(duel, outputs, outcome, runtime if is_quick else replace(runtime, rerun=False))


def judge_given_outputs(duel: Duel, outputs: tuple[Any, Any], outcome: Outcome, runtime: Runtime) -> None:
    __tracebackhide__ = True
    check = duel.options.check
    outcome.outputs = {"reference": outputs[0], "candidate": outputs[1]}
    outcome.compared = duel.post(outputs)
    title = f"{duel.candidate.label} differs from {duel.reference.label}"
    if callable(check):
        if objection := custom_objection(check, outcome.compared):
            outcome.fail("\n  ".join([title, *objection.splitlines()]), "mismatch")
        return
    outcome.diff = diff = duel.diff(outcome.compared, explain=True)
    if not diff.ok:
        outcome.diff = with_hints(diff, find_causes(duel, outcome, diff, runtime.rerun, runtime.clock.now))
        outcome.fail("\n  ".join([title, *diff_lines(outcome.diff)]), "mismatch")


@contextlib.contextmanager
def running(case: Case, sides: Sequence[Side], *limits: str) -> Iterator[Outcome]:
    """An outcome to fill in. An exception from a side ends the block, and becomes the outcome."""
    __tracebackhide__ = True
    outcome = Outcome(copy_inputs((case.args, dict(case.options.kwargs))))
    values = {name: getattr(case.options, name) for name in limits}
    outcome.limit = ", ".join(f"{name}={value:g}" for name, value in values.items() if value is not None)
    outcome.is_comparison = case.check in ("compare", "batch_vs_loop")
    outcome.labels = [side.label for side in sides]
    outcome.backends = [name for side in sides if (name := side.runner.backend_name)]
    try:
        yield outcome
    except SideRaisedError as raised:
        outcome.error = raised.error
        outcome.fail(f"{raised.label} raised {error_line(raised.error)}", "error")
    finally:
        for side in sides:
            side.close()
    for role, side in zip(("candidate", "reference"), reversed(sides), strict=False):
        outcome.warnings += side.warnings
        if exported := side.runner.exported():
            outcome.exports[role] = exported


def run_duel(duel: Duel, case: Case, limit: Limit | None, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options = case.options
    if options.check is False and not (limit or options.measure or options.max_memory_ratio):
        raise PerfguardError("with check=False and no limit, nothing is asserted. Set a limit, or measure=True.")
    sides = [side for side in duel.sides if isinstance(side, Side)]
    limits = [name for name in CHECK_LIMITS[case.check] if name != "max_regression"]
    with running(case, sides, *limits) as outcome, limit_threads(options.threads):
        judge_outputs(duel, outcome, runtime)
        one, other = (", ".join(str(position + 1) for position in side.changed) for side in sides)
        if one and other and one != other:
            outcome.warnings.append(
                f"the {sides[0].label} changes argument {one}, but the {sides[1].label} changes argument {other}. "
                "Return the arguments from both to have them compared."
            )
        if not outcome.failed and runtime.timing and options.max_memory_ratio:
            judge_memory(sides[0], sides[1], options.max_memory_ratio, outcome)
        if not outcome.failed and runtime.timing and (limit or options.measure):
            judge_speed(duel.sides, outcome, limit, options, runtime)
            if outcome.failed and outcome.timing:
                explain_slowness(sides[1], outcome.inputs, outcome.timing.seconds[1], outcome)
    return outcome
