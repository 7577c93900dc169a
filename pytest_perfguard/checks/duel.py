"""What ``compare`` and ``batch_vs_loop`` share: outputs first, then speed."""

from ..backends.arrays import copy_inputs
from ..backends.state import limit_threads
from ..errors import PerfguardError
from ..results import diff_lines, with_hints
from ..wording import error_line
from .case import Case, Outcome, Runtime
from .causes import SLOWEST_TO_RERUN, find_causes
from .outputs import Duel, custom_objection
from .side import SideRaisedError
from .speed import Limit, judge_speed


def _judge_outputs(duel: Duel, outcome: Outcome, runtime: Runtime) -> None:
    __tracebackhide__ = True
    check, start = duel.options.check, runtime.clock.now()
    if check is False:
        for side in duel.sides:
            side.output(outcome.inputs, keep=False)
        return
    outputs = duel.run(outcome.inputs)
    seconds = runtime.clock.now() - start
    outcome.outputs = {"reference": outputs[0], "candidate": outputs[1]}
    outcome.compared = duel.post(outputs)
    title = f"{duel.candidate.label} differs from {duel.reference.label}"
    if callable(check):
        if objection := custom_objection(check, outcome.compared):
            outcome.fail("\n  ".join([title, *objection.splitlines()]))
        return
    outcome.diff = diff = duel.diff(outcome.compared, runtime.explain)
    if not diff.ok:
        if runtime.explain:
            hints = find_causes(duel, outcome, diff, seconds < SLOWEST_TO_RERUN, runtime.clock.now)
            outcome.diff = with_hints(diff, hints)
        outcome.fail("\n  ".join([title, *diff_lines(outcome.diff)]))


def run_duel(duel: Duel, case: Case, limit: Limit | None, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options = case.options
    if options.check is False and not (limit or options.measure):
        raise PerfguardError("with check=False and no limit, nothing is asserted. Set a limit, or measure=True.")
    outcome = Outcome(copy_inputs((case.args, dict(options.kwargs))), limit=limit.text if limit else "")
    outcome.labels = [side.label for side in duel.sides]
    outcome.backends = [name for side in duel.sides if (name := side.runner.backend_name)]
    try:
        with limit_threads(options.threads):
            _judge_outputs(duel, outcome, runtime)
            if not outcome.failed and runtime.timing and (limit or options.measure):
                judge_speed(duel.sides, outcome, limit, options, runtime)
    except SideRaisedError as raised:
        outcome.error = raised.error
        outcome.fail(f"{raised.label} raised {error_line(raised.error)}")
    finally:
        for side in duel.sides:
            side.close()
    for role, side in zip(("reference", "candidate"), duel.sides, strict=True):
        outcome.warnings += side.warnings
        if exported := side.runner.exported():
            outcome.exports[role] = exported
    return outcome
