"""``scaling``: time grows no faster than a power of the size."""

import bisect
import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..arrays.cases import Case, SharedBuffers
from ..comparison.speed import TimedFinding
from ..diagnosis.hot_spots import find_hot_spots
from ..diagnosis.operators import find_operator_times
from ..errors import PerfguardError
from ..findings import Finding
from ..options import Options
from ..running.runtime import Runtime
from ..running.sampling import time_in_pairs
from ..running.side import Side
from ..wording import brief
from .check import Assertion, Check, Conclusion, conclude, limit_named

__tracebackhide__ = True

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
class _Curve:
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

    def __init__(self, assertion: Assertion, size: float) -> None:
        super().__init__(f"call at size {size:,}", assertion.callables["fn"], assertion.options)
        args = assertion.callables["make_args"](size)
        if type(args) is not tuple:
            raise PerfguardError(f"make_args must return a tuple of arguments, such as (x,); got {brief(args, 30)}.")
        self.case = Case(args, dict(assertion.options.kwargs))

    def start_timing(self, case: Case, shared: SharedBuffers | None = None) -> None:
        super().start_timing(self.case)


@dataclass(frozen=True)
class Growth(TimedFinding):
    """``paired`` is of the middle size against the largest."""

    exponent: float
    interval: tuple[float, float]
    middle: float
    seconds_by_size: tuple[tuple[float, float], ...]  # smallest first

    @property
    def leaves_out_overhead(self) -> bool:
        """Whether the exponent is noticeably above the one that the two timings alone would give."""
        largest, _ = self.seconds_by_size[-1]
        return self.exponent > math.log(1 / self.paired.timing.ratio, largest / self.middle) + 0.1


def _measure(sides: dict[float, _AtSize], case: Case, options: Options, runtime: Runtime) -> Growth:
    smallest, largest, limit = min(sides), max(sides), limit_named("max_exponent", options)
    middle = max(size for size in sides if size * _LEAST_STEP <= largest)
    # Every size is paired with the middle one, so that drift cancels.
    briefly = replace(options, budget=options.budget / (10 * len(sides)))
    others = {
        size: time_in_pairs((side, sides[middle]), case, None, briefly, runtime).timing
        for size, side in sides.items()
        if size not in (middle, largest)
    }
    overhead = 0.0
    if timing := others.get(smallest):
        # The low end, so that an error in it cannot cause a failure.
        overhead = min(timing.interval[0] or min(one / other for one, other in timing.pairs), _MOST_OVERHEAD)
    curve = _Curve(smallest, middle, largest, overhead)
    least_ratio = 1 / curve.factor(limit.value) if limit else None
    paired = time_in_pairs((sides[middle], sides[largest]), case, least_ratio, options, runtime)
    timing = paired.timing
    exponent, high, low = (
        curve.exponent(1 / ratio if ratio else math.inf) for ratio in (timing.ratio, *timing.interval)
    )
    seconds = {middle: timing.seconds[0], largest: timing.seconds[1]}
    seconds.update({size: other.ratio * timing.seconds[0] for size, other in others.items()})
    return Growth(paired, limit, exponent, (low, high), middle, tuple(sorted(seconds.items())))


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    if not callable(make_args := assertion.callables["make_args"]):
        raise PerfguardError(f"make_args is not callable: got {brief(make_args, 30)}. Pass lambda size: (x[:size],).")
    sides = {size: _AtSize(assertion, size) for size in checked_sizes(assertion.parameters["sizes"])}

    def find(case: Case) -> Iterator[Finding]:
        for side in sides.values():
            side.expect_timing()
            side.output(side.case, keep=False)
        if not runtime.timing:
            return
        growth = _measure(sides, case, assertion.options, runtime)
        yield growth
        if growth.fault:
            largest, seconds = sides[max(sides)], growth.paired.timing.seconds[1]
            with runtime.diagnosing(assertion.options.diagnosis_budget) as deadline:
                yield from find_hot_spots(largest, largest.case, seconds, deadline)
                yield from find_operator_times([largest], largest.case, [seconds], deadline)

    return conclude(SCALING, assertion, list(sides.values()), find)


SCALING = Check(
    name="scaling",
    run=_run,
    purpose="limits how fast a function's time may grow with the size of its input.",
    limits=("max_exponent",),
    always_times=True,
)
