"""``scaling``: time grows no faster than a power of the size."""

import bisect
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..backends.state import limit_threads
from ..errors import PerfguardError
from ..options import Options
from ..results import labelled
from ..wording import brief, confidence, count, duration, table
from .case import Case, Inputs, Outcome, Runtime
from .duel import running
from .profiling import explain_slowness
from .side import Side
from .speed import conclude, sample

_LEAST_STEP = 2
_MOST_OVERHEAD = 0.9  # with more, what is left of the middle size's time is mostly noise
_NOTICEABLE_GROWTH = 2
_STEEPEST, _RESOLUTION = 20, 1000


def checked_sizes(sizes: Any) -> list[float]:
    given = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else []
    if not all(
        isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 < float(size) < math.inf for size in given
    ):
        given = []
    found = sorted({int(size) if isinstance(size, numbers.Integral) else float(size) for size in given})
    if len(found) < 2 or found[-1] < _LEAST_STEP * found[0]:
        raise PerfguardError(
            f"sizes={brief(sizes)} is not valid: give two or more numbers above 0, "
            "the largest at least twice the smallest, such as [1_000, 10_000, 100_000]."
        )
    return found


@dataclass(frozen=True)
class Growth:
    """Between an exponent, and the factor by which time grows from the middle size to the largest."""

    smallest: float
    middle: float
    largest: float
    overhead: float  # the smallest size's time, as a share of the middle one's

    def factor(self, exponent: float) -> float:
        plain = float((self.largest / self.middle) ** exponent)
        if self.smallest == self.middle or exponent <= 0:
            return plain
        # For a + b * size ** exponent through the two smaller sizes, so that `a` hides nothing.
        small = (self.smallest / self.middle) ** exponent
        beyond_overhead = self.overhead + (1 - self.overhead) * (plain - small) / (1 - small)
        return float(min(plain, max(_NOTICEABLE_GROWTH, beyond_overhead)))

    def exponent(self, factor: float) -> float:
        if not 0 < factor < math.inf:
            return math.inf if factor else -math.inf
        steps = range(-_STEEPEST * _RESOLUTION, _STEEPEST * _RESOLUTION)
        return (
            steps.start + bisect.bisect_left(steps, factor, key=lambda at: self.factor(at / _RESOLUTION))
        ) / _RESOLUTION


class _AtSize(Side):
    """A side with inputs of its own."""

    def __init__(self, case: Case, size: float) -> None:
        __tracebackhide__ = True
        super().__init__(f"call at size {size:,}", case.callables["fn"], case.options)
        args = case.callables["make_args"](size)
        if type(args) is not tuple:
            raise PerfguardError(f"make_args must return a tuple of arguments, such as (x,); got {brief(args, 30)}.")
        self.inputs: Inputs = args, dict(case.options.kwargs)

    def start_timing(self, inputs: Inputs) -> None:
        super().start_timing(self.inputs)


def _measure(sides: dict[float, _AtSize], options: Options, outcome: Outcome, runtime: Runtime) -> None:
    __tracebackhide__ = True
    smallest, largest, most = min(sides), max(sides), options.max_exponent
    middle = max(size for size in sides if size * _LEAST_STEP <= largest)
    # Every size is paired with the middle one, so that drift cancels.
    briefly = replace(options, budget=options.budget / (10 * len(sides)))
    others = {
        size: sample((side, sides[middle]), outcome.inputs, None, briefly, runtime)
        for size, side in sides.items()
        if size not in (middle, largest)
    }
    overhead = 0.0
    if timing := others.get(smallest):
        # The low end, so that an error in it cannot cause a failure.
        overhead = min(timing.interval[0] or min(one / other for one, other in timing.pairs), _MOST_OVERHEAD)
    growth = Growth(smallest, middle, largest, overhead)
    pair = sides[middle], sides[largest]
    timing = sample(pair, outcome.inputs, None if most is None else 1 / growth.factor(most), options, runtime)
    exponent, high, low = (
        growth.exponent(1 / ratio if ratio else math.inf) for ratio in (timing.ratio, *timing.interval)
    )
    seconds = {middle: timing.seconds[0], largest: timing.seconds[1]}
    seconds.update({size: other.ratio * timing.seconds[0] for size, other in others.items()})
    outcome.exponent, outcome.by_size = (exponent, low, high), sorted(seconds.items())
    interval = f"{low:.2f} to {high:.2f}" if math.isfinite(high) else "none yet"
    outcome.found = f"exponent {exponent:.2f} ({interval})"
    lines = [
        f"time grows as size ** {exponent:.2f}" + (f", {outcome.limit} allowed" if outcome.limit else ""),
        f"from size {middle:,} to {largest:,}; {confidence(options.alpha)} interval {interval}; "
        f"{count(len(timing.pairs), 'pair')} in {duration(timing.elapsed)}",
        *table([["size", "time"], *([f"{size:,}", duration(time)] for size, time in outcome.by_size)]),
    ]
    if exponent > math.log(1 / timing.ratio, largest / middle) + 0.1:
        lines.append(labelled("hint", f"this leaves out the constant overhead that size {smallest:,} shows"))
    conclude(pair, timing, lines, outcome, options)
    if outcome.failed:
        explain_slowness(pair[1], pair[1].inputs, timing.seconds[1], outcome)


def scaling(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options = case.options
    if not callable(make_args := case.callables["make_args"]):
        raise PerfguardError(f"make_args is not callable: got {brief(make_args, 30)}. Pass lambda size: (x[:size],).")
    sides = {size: _AtSize(case, size) for size in checked_sizes(case.parameters["sizes"])}
    with running(case, list(sides.values()), "max_exponent") as outcome, limit_threads(options.threads):
        for side in sides.values():
            side.output(side.inputs, keep=False)
        if runtime.timing:
            _measure(sides, options, outcome, runtime)
    return outcome
