"""Time two slow calls at the same time on one core, so that the machine's drift hits both alike."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Protocol

from ..caches import cached
from ..results import Verdict
from .blocks import Block, Clock
from .result import Timing

__tracebackhide__ = True

SLOW_CALL = 0.01  # Quicker calls follow each other closely enough in turns.
_BLOCK = 0.06  # A shorter block spans too few of the scheduler's slices.
LEAST_PAIRS = 4  # With fewer pairs, the t interval is too wide to decide anything.
_MOST_WAITING = 0.02  # A call may wait, or have others work for it, for this share of its CPU time.
_MORE_MEMORY, _MORE_BYTES = 1.1, 2**20  # Two sides touch alike if larger <= 1.1 * smaller + 1 MiB.
_LEAST_SPREAD = 0.002  # A few pairs can agree more closely by chance.
_OVERTIME = 3  # While the estimate misses the limit, timing may take this many times the budget.
_QUANTILE_RANGE = 0.5, 1e150  # Every upper quartile of t is above the first, and the second can still be squared.


class Overlapping(Protocol):
    def begin_block(self, calls: int) -> None: ...

    def end_block(self) -> Block: ...

    def forget_touched(self) -> None: ...

    def touched_bytes(self) -> int | None: ...


def _cpu_tells_all(block: Block) -> bool:
    """False for a call that has slept or waited for something, or that had others work for it."""
    waited = block.wall - block.cpu - block.queued
    is_alone = block.workers <= _MOST_WAITING * block.cpu
    return is_alone and (block.only_computed or waited <= _MOST_WAITING * block.cpu)


def _touch_alike(sides: Sequence[Overlapping]) -> bool:
    """Sharing a cache costs most to the side that would fit into it alone, which hides part of a regression."""
    first, second = (side.touched_bytes() for side in sides)
    if first is None or second is None:
        return False
    return max(first, second) <= _MORE_MEMORY * min(first, second) + _MORE_BYTES


def _one_pair(sides: Sequence[Overlapping], calls: int) -> list[Block]:
    for side in sides:
        side.begin_block(calls)
    return [side.end_block() for side in sides]


def _t_tail(t: float, freedom: int) -> float:
    """P(T > t) = I_x(freedom / 2, 1 / 2) / 2, summed by DLMF 8.17.20. No term is negative, so tiny tails are exact."""
    x, a, total = freedom / (freedom + t * t), freedom / 2, 0.0
    term = x**a * math.sqrt((1 - x) / math.pi) * math.exp(math.lgamma(a + 0.5) - math.lgamma(a + 1))
    while total + term > total:
        total += term
        term *= x * (a + 0.5) / (a + 1)
        a += 1
    return total / 2


@cached()
def t_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with the probability ``tail``, which is at most 1/4."""
    low, high = _QUANTILE_RANGE
    while not math.isclose(low, high):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _t_tail(middle, freedom) > tail else (low, middle)
    return high


def _interval(ratios: Sequence[float], alpha: float) -> tuple[float, float, float]:
    """The geometric mean, between the ends of its t interval. Look number k gets alpha / (k (k + 1))."""
    logs, look = [math.log(ratio) for ratio in ratios], len(ratios) - LEAST_PAIRS + 1
    quantile = t_quantile(alpha / (look * (look + 1)), len(logs) - 1)
    mean, reach = statistics.fmean(logs), quantile * max(statistics.stdev(logs), _LEAST_SPREAD) / math.sqrt(len(logs))
    return math.exp(mean - reach), math.exp(mean), math.exp(mean + reach)


def time_together(
    sides: tuple[Overlapping, Overlapping],
    seconds: float,
    limit: float | None,
    alpha: float,
    budget: float,
    clock: Clock,
    progress: Callable[[int, float, float], None],
) -> Timing | None:
    """Is the first side's CPU time at least ``limit`` times the second's? ``None`` if CPU time cannot tell.

    ``seconds`` is what a call of the slower side is expected to take.
    """
    start, pairs = clock.now(), list[tuple[float, float]]()
    calls = math.ceil(_BLOCK / seconds)
    while True:
        for side in () if pairs else sides:
            side.forget_touched()
        order = -1 if len(pairs) % 2 else 1
        first, second = _one_pair(sides[::order], calls)[::order]
        if not (_cpu_tells_all(first) and _cpu_tells_all(second) and (pairs or _touch_alike(sides))):
            return None
        if not pairs and max(first.cpu, second.cpu) < _BLOCK / 2:  # The expected time held some warming up.
            seconds = max(first.cpu / first.calls, second.cpu / second.calls)
            if seconds < SLOW_CALL or min(first.calls, second.calls) < calls:
                return None
            calls = math.ceil(_BLOCK / seconds)
            continue
        pairs.append((first.unqueued_seconds / first.calls, second.unqueued_seconds / second.calls))
        ratios, elapsed = [one / other for one, other in pairs], clock.now() - start
        progress(len(pairs), statistics.median(ratios), elapsed)
        if len(pairs) < LEAST_PAIRS:
            continue
        low, ratio, high = _interval(ratios, alpha)
        verdict: Verdict = "pass" if limit is None or low >= limit else "fail" if high < limit else "inconclusive"
        if verdict != "inconclusive" or elapsed > budget * (_OVERTIME if limit and ratio < limit else 1):
            break
    # The interval narrows at least with the root of the time.
    gap = abs(math.log(ratio / limit)) if limit else 0.0
    needed = elapsed * (math.log(high / ratio) / gap) ** 2 if verdict == "inconclusive" and gap else None
    return Timing(
        verdict=verdict,
        ratio=ratio,
        interval=(low, high),
        limit=limit,
        alpha=alpha,
        seconds=(statistics.median(one for one, _ in pairs), statistics.median(other for _, other in pairs)),
        pairs=tuple(pairs),
        calls=(calls, calls),
        elapsed=elapsed,
        cores=(1.0, 1.0),
        has_stalls=False,
        threads_rested=True,
        budget_needed=needed,
        stopped_early=False,
        slowing=None,
    )
