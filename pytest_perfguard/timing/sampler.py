"""Time two sides in pairs until their ratio is settled against a limit."""

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..results import Verdict
from . import betting
from .blocks import Block, Clock, Timed
from .series import ENOUGH_CALLS, ENOUGH_SECONDS, Series

MIN_PAIRS = 3
_BLOCK = 0.001  # long against the clock's cost, short against a scheduler's time slice
_THREADED_BLOCK = 0.02
_LONGEST_MATCHED_BLOCK = 0.1  # beside a slower call, a longer block would add time and no precision
_WORKER_WINDOW = 0.012  # other threads' CPU time may show only once in 10 ms
_WORKER_SHARE = 0.1
_GROWTH = 4
_PAIRS_BEFORE_GROWTH = 40  # lets a lone hiccup fade from the totals first
_CLEAR_MARGIN = 2


@dataclass(frozen=True)
class Timing:
    """A ratio is the first side's time per call over the second's."""

    verdict: Verdict
    ratio: float
    interval: tuple[float, float]
    limit: float | None
    alpha: float
    seconds: tuple[float, float]  # per call
    pairs: tuple[tuple[float, float], ...]
    calls: tuple[int, int]  # per block
    elapsed: float
    cores: tuple[float, float]  # how many each side kept busy
    has_stalls: bool  # if so, ``ratio`` is that of the totals
    threads_rested: bool
    budget_needed: float | None  # for an inconclusive one; None if none would do

    @property
    def clears_widely(self) -> bool:
        least = _CLEAR_MARGIN * (self.limit or 0)
        return all(one / other >= least for one, other in self.pairs)


class Race(NamedTuple):
    ratio: float
    first_seconds: float
    has_workers: bool


class Sampler:
    def __init__(
        self,
        sides: tuple[Timed, Timed],
        clock: Clock,
        coin: random.Random,
        progress: Callable[[float, Series], None] | None = None,
    ) -> None:
        self._sides, self._clock, self._coin, self._progress = sides, clock, coin, progress
        self._per_call = [0.0, 0.0]
        self._threaded = [False, False]
        self._threads_rest = True
        self._met_stalls = False
        self._looked_for_workers = False
        self._recent = [0.0, 0.0]  # wall and worker time since the last look
        self._last: int | None = None

    def run(self, limit: float | None, alpha: float, budget: float) -> Timing:
        """Is the ratio at least ``limit``? With no limit, measure it."""
        __tracebackhide__ = True
        start = self._clock.now()
        for side in (0, 1):
            self._warm_up(side)
        duration, restarts = _BLOCK, 0
        # Each new block size starts the test afresh, so the series share alpha: 3/4, 1/8, 1/24, 1/48, ...
        series, began = Series(self._block_sizes(duration), 0.75 * alpha), self._clock.now()
        while True:
            self._time_pair(series)
            elapsed, in_series = self._clock.now() - start, self._clock.now() - began
            if self._progress:
                self._progress(elapsed, series)

            pair_time = sum(calls * each for calls, each in zip(series.calls, self._per_call, strict=True))
            pair_cost = in_series / len(series) + (_GROWTH - 1) * pair_time
            can_grow = _PAIRS_BEFORE_GROWTH / 2 * pair_cost < budget - elapsed
            if self._found_workers():
                duration = max(duration, _THREADED_BLOCK)
            elif self._sizes_are_off(series, duration):
                pass
            elif can_grow and self._needs_longer_blocks(series, limit):
                duration = _GROWTH * pair_time / 2
                self._met_stalls |= series.stalls_recur()
            else:
                verdict = self._verdict(series, limit, elapsed, can_grow)
                if verdict != "inconclusive" or self._is_out_of_time(series, limit, elapsed, budget):
                    return self._timing(series, limit, alpha, verdict, elapsed, in_series)
                continue
            restarts += 1
            series = Series(self._block_sizes(duration), alpha / (4 * restarts * (restarts + 1)))
            began = self._clock.now()

    def race(self, most_pairs: int, expects_workers: bool) -> Race:
        """A quick estimate with no guarantee, which ends as soon as one side is clearly slower."""
        __tracebackhide__ = True
        for side in (0, 1):
            self._warm_up(side)
        self._found_workers(expects_workers)
        ratios, series = [self._per_call[0] / self._per_call[1]], None
        while series is None or (len(series) < most_pairs and not _is_lopsided(ratios)):
            if series is None or self._found_workers():
                duration = _THREADED_BLOCK if any(self._threaded) else _BLOCK
                # Not matched to the slower side, which would double the cost of every clear loser.
                first, second = (max(1, round(duration / seconds)) for seconds in self._per_call)
                series = Series((first, second), alpha=0.5)
            self._time_pair(series)
            ratios[1:] = series.ordered
        return Race(series.median, statistics.median(first for first, _ in series.pairs), any(self._threaded))

    def _time(self, side: int, calls: int) -> Block:
        __tracebackhide__ = True
        block = self._sides[side].time_block(calls)
        self._recent = [self._recent[0] + block.wall, self._recent[1] + block.workers]
        self._last = side
        return block

    def _warm_up(self, side: int) -> None:
        __tracebackhide__ = True
        calls, fastest = 1, math.inf
        while True:
            block = self._time(side, calls)
            fastest = min(fastest, max(block.wall / calls, 1e-9))
            if block.wall >= _BLOCK / 2 or calls >= 10**6:
                break
            calls = min(10 * calls, math.ceil(_BLOCK / fastest))
        self._per_call[side] = fastest

    def _block_sizes(self, duration: float) -> tuple[int, int]:
        duration = max(duration, min(max(self._per_call), _LONGEST_MATCHED_BLOCK))
        return max(1, round(duration / self._per_call[0])), max(1, round(duration / self._per_call[1]))

    def _sizes_are_off(self, series: Series, duration: float) -> bool:
        """The warm-up may have met a compilation, a stall or a neighbour. Look once, after a few pairs."""
        if len(series) != MIN_PAIRS or duration != (_THREADED_BLOCK if any(self._threaded) else _BLOCK):
            return False
        seen = [min(times) for times in zip(*series.pairs, strict=True)]
        if all(now > before / 3 for now, before in zip(seen, self._per_call, strict=True)):
            return False
        self._per_call = [min(both) for both in zip(seen, self._per_call, strict=True)]
        return self._block_sizes(duration) != series.calls

    def _found_workers(self, expected: bool = False) -> bool:
        """Once other threads show up, find whose they are: they may be left over from before the check."""
        wall, workers = self._recent
        if self._looked_for_workers or not (expected or (wall >= _WORKER_WINDOW and workers >= _WORKER_SHARE * wall)):
            return False
        self._looked_for_workers = True
        for side in (0, 1):
            self._threads_rest = self._clock.rest()
            if not self._threads_rest:
                self._threaded = [False, False]
                return True
            block = self._time(side, math.ceil(2 * _WORKER_WINDOW / self._per_call[side]))
            # A pool that was spinning may have slowed the warm-up so much that this block was too short.
            self._per_call[side] = max(block.wall / block.calls, 1e-9)
            if block.wall < _WORKER_WINDOW:
                block = self._time(side, math.ceil(2 * _WORKER_WINDOW / self._per_call[side]))
            self._threaded[side] = block.workers > _WORKER_SHARE * block.wall
        return True

    def _time_pair(self, series: Series) -> None:
        __tracebackhide__ = True
        blocks = {}
        for side in (0, 1) if self._coin.random() < 0.5 else (1, 0):
            if any(self._threaded) and self._last != side:
                if self._threaded[1 - side] and self._threads_rest:
                    self._threads_rest = self._clock.rest()
                if self._per_call[side] < ENOUGH_SECONDS:
                    # The count varies so that a periodic stall cannot always fall on an untimed call.
                    self._time(side, series.calls[side] // 2 + self._coin.randint(1, 2))
            block = self._time(side, series.calls[side])
            blocks[side] = block._replace(only_computed=False) if self._threaded[side] else block
        series.add(blocks[0], blocks[1])

    @staticmethod
    def _needs_longer_blocks(series: Series, limit: float | None) -> bool:
        if not (series.saw_enough and series.totals_disagree(limit)):
            return False
        return len(series) >= _PAIRS_BEFORE_GROWTH or series.stalls_recur()

    @staticmethod
    def _verdict(series: Series, limit: float | None, elapsed: float, can_grow: bool) -> Verdict:
        if not series.saw_enough or (can_grow and series.totals_disagree(limit)):
            return "inconclusive"
        if limit is None:
            low, high = series.interval
            return "pass" if high <= low * (1.02 if elapsed < 1 else 1.1) else "inconclusive"
        return "inconclusive" if series.totals_contradict(limit) else series.verdict_of_median(limit)

    @staticmethod
    def _is_out_of_time(series: Series, limit: float | None, elapsed: float, budget: float) -> bool:
        if len(series) < MIN_PAIRS or elapsed < budget:
            return False
        if limit is None or min(series.median, series.total_ratio) >= limit:
            return True
        return elapsed >= 3 * budget or series.ordered[-1] * _CLEAR_MARGIN <= limit

    def _timing(
        self,
        series: Series,
        limit: float | None,
        alpha: float,
        verdict: Verdict,
        elapsed: float,
        in_series: float,
    ) -> Timing:
        is_split = series.stalls_recur() or (limit is not None and series.totals_contradict(limit))
        # Even long blocks hold a whole number of stalls, so their median stays a little off.
        has_stalls = is_split or self._met_stalls
        ratio = series.total_ratio if has_stalls else series.median
        low, high = series.interval
        typical = statistics.fmean if has_stalls else statistics.median
        first, second = (typical(times) for times in zip(*series.pairs, strict=True))
        cores = [
            sum(block.cpu + block.workers for block in blocks) / max(sum(block.wall for block in blocks), 1e-12)
            for blocks in zip(*series.blocks, strict=True)
        ]
        needed = None
        if limit is not None and verdict == "inconclusive":
            pairs = betting.pairs_needed(series.share_clearing(limit), series.alpha)
            if is_split:
                needed = 2 * _GROWTH * elapsed
            elif pairs is not None:
                pairs = max(pairs, len(series) + 1, 0 if series.saw_enough else _pairs_for_enough(series))
                needed = 1.5 * (elapsed - in_series + pairs * in_series / len(series))
        return Timing(
            verdict="pass" if limit is None else verdict,
            ratio=ratio,
            interval=(min(low, ratio), max(high, ratio)),
            limit=limit,
            alpha=alpha,
            seconds=(first, second),
            pairs=tuple(series.pairs),
            calls=series.calls,
            elapsed=elapsed,
            cores=(cores[0], cores[1]),
            has_stalls=has_stalls,
            threads_rested=self._threads_rest,
            budget_needed=needed,
        )


def _is_lopsided(ratios: list[float]) -> bool:
    """The warm-up and one pair must agree on 2x, the warm-up and two pairs on 1.5x, and so on."""
    margin = 1 + 1 / (len(ratios) - 1)
    return min(ratios) > margin or max(ratios) < 1 / margin


def _pairs_for_enough(series: Series) -> int:
    return max(
        math.ceil(min(ENOUGH_CALLS, ENOUGH_SECONDS / seconds) / calls)
        for calls, seconds in zip(series.calls, series.pairs[-1], strict=True)
    )
