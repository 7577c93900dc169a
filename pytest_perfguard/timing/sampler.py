"""Time two sides in pairs until their ratio is settled against a limit."""

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..results import Verdict
from . import betting
from .blocks import Block, Clock, Timed, cores_kept_busy, worker_window
from .result import CLEAR_MARGIN, Timing
from .series import ENOUGH_CALLS, ENOUGH_SECONDS, Series
from .stalls import PERIOD, SLOWEST_WATCHED, hides_stalls
from .trend import find_slowing

__tracebackhide__ = True

MIN_PAIRS = 3
_BLOCK = 0.001  # long against the clock's cost, short against a scheduler's time slice
_THREADED_BLOCK = 0.02
_LONGEST_MATCHED_BLOCK = 0.1  # beside a slower call, a longer block would add time and no precision
_WORKER_SHARE = 0.1
_GROWTH = 4
_PAIRS_FOR_EARLY_FAILURE = 4
_OVERTIME = 3  # times the budget, while the estimate misses the limit
_PAIRS_BEFORE_GROWTH = 40  # lets a lone hiccup fade from the totals first


class Race(NamedTuple):
    ratio: float
    first_seconds: float
    has_workers: bool


class _Task(NamedTuple):
    limit: float | None
    alpha: float
    budget: float
    may_stop_early: bool
    start: float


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
        self._series_begun = 0
        self._series: Series | None = None

    def run(self, limit: float | None, alpha: float, budget: float, may_stop_early: bool = False) -> Timing:
        """Is the ratio at least ``limit``? With no limit, measure it."""
        task = _Task(limit, alpha, budget, may_stop_early, start=self._clock.now())
        for side in (0, 1):
            self._warm_up(side)
        timing, series = self._settle(task, _BLOCK)
        if limit is None or timing.verdict != "pass" or not self._hides_stalls(series, limit, task):
            return timing
        self._met_stalls = True
        with_stalls, _ = self._settle(task, PERIOD * timing.seconds[1])
        # The pass stands, unless blocks long enough to hold the stalls speak against it.
        return timing if with_stalls.verdict == "inconclusive" and with_stalls.ratio >= limit else with_stalls

    def _new_series(self, duration: float, alpha: float) -> Series:
        # Each new block size starts the test afresh, so the series share alpha: 3/4, 1/8, 1/24, 1/48, ...
        restarts, self._series_begun = self._series_begun, self._series_begun + 1
        share = 1 / (4 * restarts * (restarts + 1)) if restarts else 0.75
        computes = self._series is not None and self._series.mostly_computes and not any(self._threaded)
        self._series = Series(self._block_sizes(duration), share * alpha, sleeps_only_in_stalls=computes)
        return self._series

    def _settle(self, task: _Task, duration: float) -> tuple[Timing, Series]:
        series, began = self._new_series(duration, task.alpha), self._clock.now()
        while True:
            self._time_pair(series)
            elapsed, in_series = self._clock.now() - task.start, self._clock.now() - began
            if self._progress:
                self._progress(elapsed, series)

            pair_time = sum(calls * each for calls, each in zip(series.calls, self._per_call, strict=True))
            pair_cost = in_series / len(series) + (_GROWTH - 1) * pair_time
            can_grow = _PAIRS_BEFORE_GROWTH / 2 * pair_cost < task.budget - elapsed
            if self._found_workers():
                duration = max(duration, _THREADED_BLOCK)
            elif self._sizes_are_off(series, duration):
                pass
            elif can_grow and self._needs_longer_blocks(series, task.limit):
                duration = _GROWTH * pair_time / 2
                self._met_stalls |= series.stalls_recur()
            else:
                verdict = self._verdict(series, task.limit, elapsed, can_grow)
                early = _early_verdict(series, task) if verdict == "inconclusive" else None
                if early or verdict != "inconclusive" or self._is_out_of_time(series, task, elapsed):
                    timing = self._timing(series, task.limit, task.alpha, early or verdict, elapsed, in_series)
                    return replace(timing, stopped_early=early is not None), series
                continue
            series, began = self._new_series(duration, task.alpha), self._clock.now()

    def _hides_stalls(self, series: Series, limit: float, task: _Task) -> bool:
        calls = series.calls[1]

        def has_time(has_stalled: bool) -> bool:
            return self._clock.now() - task.start < task.budget * (_OVERTIME if has_stalled else 1)

        seen = calls * len(series)
        if any(self._threaded) and seen < ENOUGH_CALLS:
            seen = 0  # a stall may have fallen on one of the untimed calls between the blocks
            if self._threaded[0] and self._threads_rest and self._per_call[1] <= SLOWEST_WATCHED and has_time(False):
                self._clock.rest()
        return hides_stalls(series, seen, limit, lambda: self._time(1, calls), has_time)

    def race(self, most_pairs: int, expects_workers: bool) -> Race:
        """A quick estimate with no guarantee, which ends as soon as one side is clearly slower."""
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
        block = self._sides[side].time_block(calls)
        self._recent = [self._recent[0] + block.wall, self._recent[1] + block.workers]
        self._last = side
        return block

    def _warm_up(self, side: int) -> None:
        calls, fastest = 1, math.inf
        while True:
            block = self._time(side, calls)
            fastest = min(fastest, max(block.unqueued_seconds / block.calls, 1e-9))
            if block.unqueued_seconds >= _BLOCK / 2 or calls >= 10**6 or block.calls < calls:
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
        seen = [min(times) for times in zip(*series.unqueued, strict=True)]
        if all(now > before / 3 for now, before in zip(seen, self._per_call, strict=True)):
            return False
        self._per_call = [min(both) for both in zip(seen, self._per_call, strict=True)]
        return self._block_sizes(duration) != series.calls

    def _found_workers(self, expected: bool = False) -> bool:
        """Once other threads show up, find whose they are: they may be left over from before the check."""
        (wall, workers), window = self._recent, worker_window()
        if self._looked_for_workers or not (expected or (wall >= window and workers >= _WORKER_SHARE * wall)):
            return False
        self._looked_for_workers = True
        for side in (0, 1):
            self._threads_rest = self._clock.rest()
            if not self._threads_rest:
                self._threaded = [False, False]
                return True
            block = self._time(side, math.ceil(2 * window / self._per_call[side]))
            # A pool that was spinning may have slowed the warm-up so much that this block was too short.
            self._per_call[side] = max(block.wall / block.calls, 1e-9)
            if block.wall < window:
                block = self._time(side, math.ceil(2 * window / self._per_call[side]))
            self._threaded[side] = block.workers > _WORKER_SHARE * block.wall
        return True

    def _time_pair(self, series: Series) -> None:
        blocks = {}
        for side in (0, 1) if self._coin.random() < 0.5 else (1, 0):
            if any(self._threaded) and self._last != side:
                if self._threaded[1 - side] and self._threads_rest:
                    self._threads_rest = self._clock.rest()
                if self._per_call[side] < ENOUGH_SECONDS:
                    # The count varies so that a periodic stall cannot always fall on an untimed call.
                    self._time(side, series.calls[side] // 2 + self._coin.randint(1, 2))
            block = self._time(side, series.calls[side])
            blocks[side] = block._replace(only_computed=False, queued=0.0) if self._threaded[side] else block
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

    def _is_out_of_time(self, series: Series, task: _Task, elapsed: float) -> bool:
        if len(series) < MIN_PAIRS or elapsed < task.budget:
            return False
        if task.limit is None or elapsed >= _OVERTIME * task.budget:
            return True
        if min(series.median, series.total_ratio) >= task.limit:
            return series.saw_enough  # a restart, or a busy machine, may have left too few calls to hold a stall
        return series.ordered[-1] * CLEAR_MARGIN <= task.limit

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
        cores = [cores_kept_busy(blocks) for blocks in zip(*series.blocks, strict=True)]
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
            stopped_early=False,
            slowing=find_slowing(series.unqueued),
        )


def _early_verdict(series: Series, task: _Task) -> Verdict | None:
    """Slow calls, of which every pair is far from the limit."""
    if not task.may_stop_early or task.limit is None or len(series) < MIN_PAIRS or not series.saw_enough:
        return None
    if any(max(pair) <= ENOUGH_SECONDS for pair in series.pairs):
        return None
    if series.ordered[0] > CLEAR_MARGIN * task.limit:
        return "pass"
    is_far_too_slow = series.ordered[-1] * CLEAR_MARGIN < task.limit
    return "fail" if is_far_too_slow and len(series) >= _PAIRS_FOR_EARLY_FAILURE else None


def _is_lopsided(ratios: list[float]) -> bool:
    """The warm-up and one pair must agree on 2x, the warm-up and two pairs on 1.5x, and so on."""
    margin = 1 + 1 / (len(ratios) - 1)
    return min(ratios) > margin or max(ratios) < 1 / margin


def _pairs_for_enough(series: Series) -> int:
    return max(
        math.ceil(min(ENOUGH_CALLS, ENOUGH_SECONDS / seconds) / calls)
        for calls, seconds in zip(series.calls, series.pairs[-1], strict=True)
    )
