"""``compare``: equal outputs, then the speed ratio."""

from ..errors import PerfguardError
from .batching import Batch
from .case import Case, Inputs, Outcome, Runtime
from .duel import run_duel
from .outputs import Duel
from .side import Side
from .speed import Limit


def _guess_batch(inputs: Inputs) -> Batch:
    """All arguments along axis 0 or, where their lengths differ, the first alone."""
    number = len(inputs[0])
    try:
        return Batch(inputs, [0] * number)
    except PerfguardError:
        return Batch(inputs, [0 if position == 0 else None for position in range(number)])


def compare(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options, limits = case.options, []
    if options.min_speedup is not None:
        limits.append(Limit(options.min_speedup, f"min_speedup={options.min_speedup:g}"))
    if options.max_slowdown is not None:
        limits.append(Limit(1 / options.max_slowdown, f"max_slowdown={options.max_slowdown:g}"))
    duel = Duel(
        Side("reference", case.callables["reference"], options),
        Side("candidate", case.callables["candidate"], options),
        options,
        _guess_batch,
    )
    return run_duel(duel, case, max(limits, default=None), runtime)
