"""Race the settings of a space against each other."""

import functools
import math
import random
from collections.abc import Callable, Iterable

from ..arrays.cases import Case
from ..arrays.randomness import random_state, set_random_state
from ..arrays.runs import Run
from ..backends.runners import names_of
from ..backends.state import settings_reader
from ..equivalence.judge import Rules, judge
from ..errors import PerfguardError, add_note
from ..findings import SideName
from ..options import Options
from ..timing.quiet import undisturbed
from ..timing.sampler import Sampler
from .blame import SideRaisedError
from .runtime import Runtime, SettingsTried
from .side import Side
from .space import RACED_IN_FULL, Point, Space, proposals
from .timed_calls import Timer
from .unwritten import block_sizes
from .waiting import wait_alike

__tracebackhide__ = True

_PAIRS, _PAIRS_FOR_FINALISTS = 6, 20  # A short race drops a setting, and only a long one changes the lead.
_FINALISTS = 4  # Each stays built, and may hold a model.
_CLOSE = 1.25  # A short race can be off by this factor, so a rival within it races again.


class _SharedStateError(PerfguardError):
    """Ends the search, unlike one setting's trouble."""


class Tournament:
    """Each setting races the fastest so far. Times are chained from the first one's, so that drift cancels."""

    def __init__(self, build: Callable[..., object], space: Space, options: Options, runtime: Runtime) -> None:
        self._build, self._space, self._options, self._runtime = build, space, options, runtime
        self.seconds: dict[Point, float] = {}
        self.disqualified: dict[Point, Exception | None] = {}  # what each raised; None if its outputs differ
        self.backends: list[str] = []
        self._sides: dict[Point, Side] = {}  # Only the finalists stay, as each may hold a model.
        self._timers: dict[Point, Timer] = {}
        self._expected: Run | None = None  # This is the first setting's run.
        self._has_workers = False
        self._random_start = random_state()
        self._settings = settings_reader()

    def ranked(self) -> list[Point]:
        return sorted((point for point in self.seconds if point not in self.disqualified), key=self.seconds.__getitem__)

    def build(self, point: Point) -> object:
        before, call = self._settings(), f"build({self._space.text(point)})"
        try:
            built = self._build(**self._space.setting(point))
        except PerfguardError:
            raise
        except Exception as error:
            add_note(error, f"perfguard: {call} raised this")
            raise SideRaisedError(SideName(call), error) from None
        if self._settings() != before:
            raise _SharedStateError(
                f"{call} changed a setting of the whole process, such as a thread count, "
                "so every side would run with the last one. Set it inside the callable that build returns."
            )
        return built

    def run(self, case: Case, chosen: Point | None) -> None:
        points = proposals(self._space, self.seconds)
        try:
            self._enter(chosen or next(self._space.points()), case, must_run=chosen is not None)
            if self._runtime.timing:
                self._enter_within_budget(points, case)
                self._race_close_rivals()
        finally:
            for side in self._sides.values():
                side.close()
            set_random_state((self._expected and self._expected.random_end) or self._random_start)

    def _enter_within_budget(self, points: Iterable[Point], case: Case) -> None:
        clock, size = self._runtime.clock, self._space.size
        start = clock.now()
        for point in points:
            self._enter(point, case)
            tried, elapsed = len(self.seconds), clock.now() - start
            self._runtime.progress(SettingsTried(tried, size), elapsed)
            if size > RACED_IN_FULL and tried >= RACED_IN_FULL // 2 and elapsed > self._options.budget:
                break

    def _is_correct(self, side: Side, case: Case) -> bool:
        is_checked = self._options.check is not False
        run = side.run(case, keep=is_checked, stale_sizes=block_sizes(self._expected and self._expected.output))
        self._expected = self._expected or run
        if not is_checked:
            return True
        score = judge(self._expected, run, Rules(self._options, (side.name, side.name), names_of(side.runner)))
        score.refuse_if_blind()
        return score.ok

    def _is_right_only_at_first(self, side: Side, leader: Side, case: Case) -> bool:
        """Unless the leader has moved on too, as settings with state do."""
        return self._options.check is not False and not self._is_correct(side, case) and self._is_correct(leader, case)

    def _race(self, leader: Point, rival: Point, pairs: int) -> None:
        wait_alike(timers := (self._timers[leader], self._timers[rival]))
        sampler = Sampler(timers, self._runtime.clock, random.Random())
        with self._runtime.own_turn():
            race = undisturbed(functools.partial(sampler.race, pairs, self._has_workers))
        self._has_workers |= race.has_workers
        self.seconds[rival] = self.seconds.get(leader, race.first_seconds) / race.ratio

    def _challenge(self, leader: Point, rival: Point, pairs: int) -> None:
        """The lead has to be won twice: later times are chained from the leader's, so a fluke would spoil them all."""
        self._race(leader, rival, pairs)
        if (first := self.seconds[rival]) < self.seconds[leader]:
            self._race(leader, rival, _PAIRS_FOR_FINALISTS)
            self.seconds[rival] = max(first, self.seconds[rival])

    def _enter(self, point: Point, case: Case, must_run: bool = False) -> None:
        leader = next(iter(self.ranked()), point)
        try:
            role = f"setting {self._space.text(point)}"
            side = self._sides[point] = Side(
                role, self.build(point), self._options, will_be_timed=True, random_start=self._random_start
            )
            if side.name.backend and side.name.backend not in self.backends:
                self.backends.append(side.name.backend)
            if not self._is_correct(side, case):
                self.disqualified[point] = None
            elif self._runtime.timing:
                self._timers[point] = side.timer(case)
                self._challenge(leader, point, 1 if leader == point else _PAIRS)
                if self.ranked()[0] == point != leader and self._is_right_only_at_first(
                    side, self._sides[leader], case
                ):
                    self.disqualified[point] = None
        except (SideRaisedError, PerfguardError) as raised:
            if must_run or isinstance(raised, _SharedStateError):
                raise
            error = raised.error if isinstance(raised, SideRaisedError) else raised
            self.disqualified[point] = error.with_traceback(None)  # its frames may hold a model
        if point in self.disqualified or point not in self.seconds:
            self.seconds[point] = math.inf
        for loser in self._sides.keys() - set(self.ranked()[:_FINALISTS]):
            self._sides.pop(loser).close()
            self._timers.pop(loser, None)

    def _race_close_rivals(self) -> None:
        for rival in self.ranked()[1:_FINALISTS]:
            leader = self.ranked()[0]
            if rival != leader and self.seconds[rival] < _CLOSE * self.seconds[leader]:
                self._challenge(leader, rival, _PAIRS_FOR_FINALISTS)
