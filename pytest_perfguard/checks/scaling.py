"""``scaling``: time grows no faster than a power of the size."""

import bisect
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..arrays.cases import Case
from ..comparison.limits import TimedFinding, limit_named
from ..diagnosis.slowness import why_slow
from ..errors import PerfguardError
from ..findings import Finding
from ..options import Options
from ..running.runtime import Runtime
from ..running.sampling import time_as_it_is, time_in_pairs
from ..running.side import Side
from ..wording import brief
from .check import Assertion, Check, Conclusion, conclude

__tracebackhide__ = True

_LEAST_STEP = 2  # Between sizes that are closer than this factor, noise decides the exponent.
_MOST_OVERHEAD = 0.9  # With more, what is left of the middle size's time is mostly noise.
_NOTICEABLE_GROWTH = 2  # Leaving out the overhead never fails a time that grows by less than this factor.
_STEEPEST, _RESOLUTION = 20, 1000  # An exponent is sought up to the first, in this many steps for each unit.
_NOTICEABLE_EXPONENT = 0.1  # A hint explains an exponent that is this much above what the two timings show.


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


def _case_at(size: float, assertion: Assertion) -> Case:
    args = assertion.callables["make_args"](size)
    if type(args) is not tuple:
        raise PerfguardError(f"make_args must return a tuple of arguments, such as (x,); got {brief(args, 30)}.")
    return Case(args, dict(assertion.options.kwargs))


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
        return self.exponent > math.log(1 / self.paired.timing.ratio, largest / self.middle) + _NOTICEABLE_EXPONENT

    @property
    def allowed_by_size(self) -> tuple[tuple[float, float], ...] | None:
        """The time of the middle size, and the most that the largest may take."""
        seconds, least_ratio = dict(self.seconds_by_size)[self.middle], self.paired.timing.limit
        return ((self.middle, seconds), (self.seconds_by_size[-1][0], seconds / least_ratio)) if least_ratio else None

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"exponent": self.exponent, "interval": self.interval} if self.paired.is_measurable else {}


def _measure(sides: dict[float, Side], cases: dict[float, Case], options: Options, runtime: Runtime) -> Growth:
    smallest, largest, limit = min(sides), max(sides), limit_named("max_exponent", options)
    middle = max(size for size in sides if size * _LEAST_STEP <= largest)
    # Every size is paired with the middle one, so that drift cancels.
    briefly = replace(options, budget=options.budget / (10 * len(sides)))
    others = {
        size: time_as_it_is((side, sides[middle]), (cases[size], cases[middle]), None, briefly, runtime).timing
        for size, side in sides.items()
        if size not in (middle, largest)
    }
    overhead = 0.0
    if (timing := others.get(smallest)) and not timing.starved_threads:
        # The low end, so that an error in it cannot cause a failure.
        overhead = min(timing.interval[0] or min(one / other for one, other in timing.pairs), _MOST_OVERHEAD)
    curve = _Curve(smallest, middle, largest, overhead)
    least_ratio = 1 / curve.factor(limit.value) if limit else None
    paired = time_in_pairs(
        (sides[middle], sides[largest]), (cases[middle], cases[largest]), least_ratio, options, runtime
    )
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
    options, fn = assertion.options, assertion.callables["fn"]
    cases = {size: _case_at(size, assertion) for size in checked_sizes(assertion.parameters["sizes"])}
    sides = {size: Side(f"call at size {size:,}", fn, options, will_be_timed=True) for size in cases}

    def find(_: Case) -> Iterator[Finding]:
        for size, side in sides.items():
            side.run(cases[size], keep=False)
        if not runtime.timing:
            return
        growth, largest = _measure(sides, cases, options, runtime), max(sides)
        yield growth
        if growth.fault and growth.paired.is_measurable:
            with runtime.diagnosing(options.diagnosis_budget) as deadline:
                yield from why_slow([sides[largest]], cases[largest], growth.paired.timing.seconds[1:], deadline)

    return conclude(SCALING, assertion, list(sides.values()), find)


SCALING = Check(
    name="scaling",
    run=_run,
    purpose="limits how fast a function's time may grow with the size of its input.",
    limits=("max_exponent",),
    always_times=True,
)
