"""Time two sides in pairs until their ratio is settled against a limit."""

import contextlib
import math
import random
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..results import Verdict
from .blocks import Block, Clock, Timed, cores_kept_busy, worker_window
from .result import CLEAR_MARGIN, Timing, find_slowing
from .series import ENOUGH_CALLS, ENOUGH_SECONDS, Series, pairs_needed
from .starving import CoreWatch

__tracebackhide__ = True

_MIN_PAIRS = 3  # The median of fewer pairs is at the mercy of one.
_BLOCK = 0.001  # A block is long against the clock's cost, and short against a scheduler's time slice.
_THREADED_BLOCK = 0.02  # A pool of threads needs longer blocks, as it takes time to wake.
_LONGEST_MATCHED_BLOCK = 0.1  # Beside a slower call, a longer block would add time and no precision.
_FASTEST_CALL = 1e-9  # A coarse clock can read zero for a block.
_WARM_UP_GROWTH, _MOST_WARM_UP_CALLS = 10, 10**6  # The first calls may mislead, so blocks grow step by step.
_WARM_UP_ERROR = 3  # Blocks are sized again if calls turn out this many times as fast as in the warm-up.
# A side uses threads if they compute for the first share of its own CPU time, and for the second of the time in all.
_WORKER_SHARE, _LEAST_WORKER_SHARE = 0.1, 0.02
_ALIKE = 1.5  # Sides within this factor of each other make equally many calls in a block.
# Equal blocks gain too little from a lead-in if the sides are within this factor, or a call takes longer than this.
_NEARLY_EQUAL, _SLOWEST_LED_IN = 1.15, 0.005
_SECOND_LEAD_IN = 0.25  # This share of the pairs has two calls of lead-in, so that no period falls in line with them.
_STARVED_PAIRS, _STARVED_FOR_EACH_CLEAN = 6, 2  # Timing gives up once both of these many pairs have been starved.
_FIRST_ALPHA_SHARE = 0.75  # Most timings need only one block size, so the first gets most of alpha.
_GROWTH = 4  # Blocks that are too short to hold the stalls grow by this factor.
_PAIRS_BEFORE_GROWTH = 40  # This many pairs let a lone hiccup fade from the totals.
_PAIRS_FOR_EARLY_FAILURE = 4  # A false failure costs more than a slow one, so it needs one pair more than a pass.
_OVERTIME = 3  # While the estimate misses the limit, timing may go on for this many times the budget.
_PRECISE, _PRECISE_FOR, _ROUGH = 1.02, 1.0, 1.1  # A measurement wants high / low within 2% for a second, then 10%.
_BUDGET_MARGIN = 1.5  # A suggested budget is this many times the estimate.
_STALL_PERIOD = 50  # After a pass, the second side is watched for stalls that come at least this often, in calls.
_SLOWEST_WATCHED = 0.0125  # Only calls of up to 10 ms are watched, with room for a sleep's overshoot.
_LEAST_STALL = 3  # A stall takes at least this many times as long as a usual block.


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


def _uses_threads(block: Block) -> bool:
    """Threads that wait for cores make a block long, so their share of its length says too little."""
    return block.workers > max(_WORKER_SHARE * block.cpu, _LEAST_WORKER_SHARE * block.wall)


class Sampler:
    def __init__(
        self,
        sides: tuple[Timed, Timed],
        clock: Clock,
        coin: random.Random,
        progress: Callable[[float, Series], None] | None = None,
        watch: CoreWatch | None = None,
    ) -> None:
        self._watch = watch
        self._sides, self._clock, self._coin, self._progress = sides, clock, coin, progress
        self._per_call = [0.0, 0.0]
        self._threaded = [False, False]
        self._threads_rest = True
        self._met_stalls = self._has_met_hiccups = False
        self._looked_for_workers = False
        self._spent = Block(0, 0.0)  # This sums up all blocks so far.
        self._last_side: int | None = None
        self._series_begun = 0
        self._series: Series | None = None

    def run(self, limit: float | None, alpha: float, budget: float, may_stop_early: bool = False) -> Timing:
        """Settle whether the ratio is at least ``limit``. With no limit, measure it."""
        task = _Task(limit, alpha, budget, may_stop_early, start=self._clock.now())
        for side in (0, 1):
            self._warm_up(side)
        timing, series = self._settle(task, _BLOCK)
        if limit is None or timing.verdict != "pass" or not self._hides_stalls(series, limit, task):
            return timing
        self._met_stalls = True
        with_stalls, _ = self._settle(task, _STALL_PERIOD * timing.seconds[1])
        # The pass stands, unless blocks long enough to hold the stalls speak against it.
        return timing if with_stalls.verdict == "inconclusive" and with_stalls.ratio >= limit else with_stalls

    def _new_series(self, duration: float, alpha: float) -> Series:
        # Each new block size starts the test afresh, so the series share alpha: 3/4, 1/8, 1/24, 1/48, ...
        restarts, self._series_begun = self._series_begun, self._series_begun + 1
        share = 1 / (4 * restarts * (restarts + 1)) if restarts else _FIRST_ALPHA_SHARE
        computes = self._series is not None and self._series.mostly_computes and not any(self._threaded)
        self._series = Series(self._block_sizes(duration), share * alpha, sleeps_only_in_stalls=computes)
        return self._series

    def _settle(self, task: _Task, duration: float) -> tuple[Timing, Series]:
        series, began = self._new_series(duration, task.alpha), self._clock.now()
        starved = Series(series.calls, series.alpha)
        while True:
            is_clean = self._time_pair(series, starved)
            elapsed, in_series = self._clock.now() - task.start, self._clock.now() - began
            if self._gives_up(starved, series, task, elapsed):
                assert self._watch
                timing = self._timing(starved, task, "inconclusive", elapsed, in_series)
                return replace(timing, starved_threads=self._watch.busy_threads()), starved
            if not is_clean:
                continue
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
                # A few hiccups of the machine do not come again, so blocks of the same size get one more try.
                if series.stalls_recur() or self._has_met_hiccups:
                    duration = _GROWTH * pair_time / 2
                self._has_met_hiccups = True
                self._met_stalls |= series.stalls_recur()
            else:
                verdict = self._verdict(series, task.limit, elapsed, can_grow)
                early = _early_verdict(series, task) if verdict == "inconclusive" else None
                if early or verdict != "inconclusive" or self._is_out_of_time(series, task, elapsed):
                    timing = self._timing(series, task, early or verdict, elapsed, in_series)
                    return replace(timing, stopped_early=early is not None), series
                continue
            series, began = self._new_series(duration, task.alpha), self._clock.now()

    @staticmethod
    def _gives_up(starved: Series, clean: Series, task: _Task, elapsed: float) -> bool:
        if len(starved) >= _STARVED_PAIRS and len(starved) > _STARVED_FOR_EACH_CLEAN * len(clean):
            return True
        return elapsed > task.budget and len(starved) >= _MIN_PAIRS and len(starved) > len(clean)

    def _hides_stalls(self, series: Series, limit: float, task: _Task) -> bool:
        """After a pass on few calls, watch the second side alone for recurring stalls that would cost the pass."""
        calls, stalls, enough = series.calls[1], 0, _STALL_PERIOD

        def has_time() -> bool:
            return self._clock.now() - task.start < task.budget * (_OVERTIME if stalls else 1)

        seen = series.made[1]
        if any(self._threaded) and seen < ENOUGH_CALLS:
            seen = 0  # A stall may have fallen on one of the untimed calls between the blocks.
            if self._threaded[0] and self._threads_rest and self._per_call[1] <= _SLOWEST_WATCHED and has_time():
                self._clock.rest()
        usual = statistics.median(second for _, second in series.unqueued)
        room = _STALL_PERIOD * usual * (series.total_ratio / limit - 1)  # One stall may add this much.
        while usual <= _SLOWEST_WATCHED and seen < enough and has_time():
            seconds, seen = self._time(1, calls).unqueued_seconds, seen + calls
            if seconds >= _LEAST_STALL * calls * usual and seconds - calls * usual > room:
                if stalls:  # One stall alone may be the machine's.
                    return True
                stalls, enough = 1, seen + _STALL_PERIOD + calls
        return False

    def race(self, most_pairs: int, expects_workers: bool) -> Race:
        """Make a quick estimate with no guarantee, which ends as soon as one side is clearly slower."""
        for side in (0, 1):
            self._warm_up(side)
        self._found_workers(expects_workers)
        ratios, series = [self._per_call[0] / self._per_call[1]], None
        while series is None or (len(series) < most_pairs and not _is_lopsided(ratios)):
            if series is None or self._found_workers():
                duration = _THREADED_BLOCK if any(self._threaded) else _BLOCK
                # Matching the blocks to the slower side would double the cost of every clear loser.
                first, second = (max(1, round(duration / seconds)) for seconds in self._per_call)
                series = Series((first, second), alpha=0.5)
            self._time_pair(series)
            ratios[1:] = series.ordered
        return Race(series.median, statistics.median(first for first, _ in series.pairs), any(self._threaded))

    def _time(self, side: int, calls: int, lead_in: int = 0) -> Block:
        block = self._sides[side].time_block(calls, lead_in)
        _, wall, cpu, workers, *_ = self._spent
        self._spent = Block(0, wall + block.wall, cpu + block.cpu, workers + block.workers)
        self._last_side = side
        return block

    def _warm_up(self, side: int) -> None:
        calls, fastest = 1, math.inf
        while True:
            block = self._time(side, calls)
            fastest = min(fastest, max(block.unqueued_seconds / block.calls, _FASTEST_CALL))
            if block.unqueued_seconds >= _BLOCK / 2 or calls >= _MOST_WARM_UP_CALLS or block.calls < calls:
                break
            calls = min(_WARM_UP_GROWTH * calls, math.ceil(_BLOCK / fastest))
        self._per_call[side] = fastest

    def _block_sizes(self, duration: float) -> tuple[int, int]:
        duration = max(duration, min(max(self._per_call), _LONGEST_MATCHED_BLOCK))
        first, second = self._per_call
        if max(first, second) <= _ALIKE * min(first, second):  # Whatever a block costs once then cancels.
            first = second = math.sqrt(first * second)
        return max(1, round(duration / first)), max(1, round(duration / second))

    def _sizes_are_off(self, series: Series, duration: float) -> bool:
        """The warm-up may have met a compilation, a stall or a neighbour. Look once, after a few pairs."""
        if len(series) != _MIN_PAIRS or duration != (_THREADED_BLOCK if any(self._threaded) else _BLOCK):
            return False
        seen = [min(times) for times in zip(*series.unqueued, strict=True)]
        if all(now > before / _WARM_UP_ERROR for now, before in zip(seen, self._per_call, strict=True)):
            return False
        self._per_call = [min(both) for both in zip(seen, self._per_call, strict=True)]
        return self._block_sizes(duration) != series.calls

    def _found_workers(self, expected: bool = False) -> bool:
        """Once other threads show up, find whose they are: they may be left over from before the check."""
        window = worker_window()
        if self._looked_for_workers or not (expected or (self._spent.wall >= window and _uses_threads(self._spent))):
            return False
        self._looked_for_workers = True
        for side in (0, 1):
            self._threads_rest = self._clock.rest()
            if not self._threads_rest:
                self._threaded = [False, False]
                return True
            block = self._time(side, math.ceil(2 * window / self._per_call[side]))
            # A pool that was spinning may have slowed the warm-up so much that this block was too short.
            self._per_call[side] = max(block.wall / block.calls, _FASTEST_CALL)
            if block.wall < window:
                block = self._time(side, math.ceil(2 * window / self._per_call[side]))
            self._threaded[side] = _uses_threads(block)
        return True

    def _lead_in(self, series: Series) -> int:
        """A block's first call is the dearest. That cancels only between equal blocks of about equal sides."""
        ratio = series.median if len(series) else self._per_call[0] / self._per_call[1]
        are_equal = series.calls[0] == series.calls[1]
        if are_equal and (max(ratio, 1 / ratio) <= _NEARLY_EQUAL or max(self._per_call) > _SLOWEST_LED_IN):
            return 0
        if any(self._threaded) or max(self._per_call) > _LONGEST_MATCHED_BLOCK:  # Threads get a longer warm-up.
            return 0
        return 1 + (self._coin.random() < _SECOND_LEAD_IN)

    def _time_pair(self, series: Series, starved: Series | None = None) -> bool:
        """Tell whether the pair went to ``series``. It goes to ``starved`` if threads waited for cores in it."""
        lead_in = self._lead_in(series)
        blocks, watch = {}, self._watch if any(self._threaded) else None
        for side in (0, 1) if self._coin.random() < 0.5 else (1, 0):
            if any(self._threaded) and self._last_side != side:
                if self._threaded[1 - side] and self._threads_rest:
                    self._threads_rest = self._clock.rest()
                if self._per_call[side] < ENOUGH_SECONDS:
                    # The count varies so that a periodic stall cannot always fall on an untimed call.
                    self._time(side, series.calls[side] // 2 + self._coin.randint(1, 2))
            with watch.block_of(side) if watch else contextlib.nullcontext():
                block = self._time(side, series.calls[side], lead_in)
            blocks[side] = block._replace(only_computed=False, queued=0.0) if self._threaded[side] else block
        kept = starved if starved is not None and watch and watch.pair_was_starved() else series
        kept.add(blocks[0], blocks[1])
        return kept is series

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
            return "pass" if high <= low * (_PRECISE if elapsed < _PRECISE_FOR else _ROUGH) else "inconclusive"
        return "inconclusive" if series.totals_contradict(limit) else series.verdict_of_median(limit)

    def _is_out_of_time(self, series: Series, task: _Task, elapsed: float) -> bool:
        if len(series) < _MIN_PAIRS or elapsed < task.budget:
            return False
        if task.limit is None or elapsed >= _OVERTIME * task.budget:
            return True
        if min(series.median, series.total_ratio) >= task.limit:
            return series.saw_enough  # A restart, or a busy machine, may have left too few calls to hold a stall.
        return series.ordered[-1] * CLEAR_MARGIN <= task.limit

    def _timing(self, series: Series, task: _Task, verdict: Verdict, elapsed: float, in_series: float) -> Timing:
        limit = task.limit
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
            pairs = pairs_needed(series.share_clearing(limit), series.alpha)
            if is_split:
                needed = 2 * _GROWTH * elapsed
            elif pairs is not None:
                pairs = max(pairs, len(series) + 1, 0 if series.saw_enough else _pairs_for_enough(series))
                needed = _BUDGET_MARGIN * (elapsed - in_series + pairs * in_series / len(series))
        return Timing(
            verdict="pass" if limit is None else verdict,
            ratio=ratio,
            interval=(min(low, ratio), max(high, ratio)),
            limit=limit,
            alpha=task.alpha,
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
            uses_threads=any(self._threaded),
        )


def _early_verdict(series: Series, task: _Task) -> Verdict | None:
    """Give a verdict on slow calls if every pair is far from the limit."""
    if not task.may_stop_early or task.limit is None or len(series) < _MIN_PAIRS or not series.saw_enough:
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
