"""``tune``: the chosen setting is still near the fastest correct one."""

import contextlib
import functools
import math
import random
from collections.abc import Iterator
from dataclasses import replace

from ..backends.state import current_settings, limit_threads, settings_reader, use_settings
from ..errors import PerfguardError, add_note
from ..results import labelled, ranking_lines
from ..timing.quiet import undisturbed
from ..timing.sampler import Sampler
from ..timing.turns import own_turn
from ..wording import brief, duration, error_line, times
from .case import Case, Outcome, Runtime
from .compare import compare
from .duel import running
from .outputs import Duel, custom_objection, no_rows
from .side import Side, SideRaisedError
from .space import RACED_IN_FULL, Point, Space, proposals

_PAIRS, _PAIRS_FOR_FINALISTS = 6, 20
_FINALISTS = 4
_CLOSE = 1.25


class _SharedStateError(PerfguardError):
    """Ends the search, unlike one setting's trouble."""


class _Search:
    """Each setting races the fastest so far. Times are chained from the first one's, so that drift cancels."""

    def __init__(self, case: Case, space: Space, outcome: Outcome, runtime: Runtime) -> None:
        self._case, self._space, self._outcome, self._runtime = case, space, outcome, runtime
        self.seconds: dict[Point, float] = {}
        self.trouble: dict[Point, str] = {}
        self._sides: dict[Point, Side] = {}  # only the finalists, as each may hold a model
        self._expected: list[object] = []
        self._has_workers = False
        self._settings = settings_reader()

    def close(self) -> None:
        for side in self._sides.values():
            side.close()

    def ranked(self) -> list[Point]:
        return sorted((point for point in self.seconds if point not in self.trouble), key=self.seconds.__getitem__)

    def build(self, point: Point) -> object:
        __tracebackhide__ = True
        before = self._settings()
        try:
            built = self._case.callables["build"](**self._space.setting(point))
        except PerfguardError:
            raise
        except Exception as error:
            add_note(error, f"perfguard: build({self._space.text(point)}) raised this")
            raise SideRaisedError(f"build({self._space.text(point)})", error) from None
        if self._settings() != before:
            raise _SharedStateError(
                f"build({self._space.text(point)}) changed a setting of the whole process, such as a thread count, "
                "so every side would run with the last one. Set it inside the callable that build returns."
            )
        return built

    def _objection(self, side: Side) -> str | None:
        __tracebackhide__ = True
        options = self._case.options
        output = side.output(self._outcome.inputs, keep=options.check is not False)
        self._expected = self._expected or [output]
        if options.check is False:
            return None
        duel = Duel(side, side, options, no_rows)
        compared = duel.post((self._expected[0], output))
        is_wrong = custom_objection(options.check, compared) if callable(options.check) else not duel.diff(compared)
        return "its outputs differ" if is_wrong else None

    def _race(self, leader: Point, rival: Point, pairs: int) -> None:
        __tracebackhide__ = True
        sampler = Sampler((self._sides[leader], self._sides[rival]), self._runtime.clock, random.Random())
        with own_turn():
            race = undisturbed(functools.partial(sampler.race, pairs, self._has_workers))
        self._has_workers |= race.has_workers
        self.seconds[rival] = self.seconds.get(leader, race.first_seconds) / race.ratio

    def enter(self, point: Point, must_run: bool = False) -> None:
        __tracebackhide__ = True
        leader = next(iter(self.ranked()), point)
        try:
            self._sides[point] = side = Side(
                f"setting {self._space.text(point)}", self.build(point), self._case.options
            )
            self._outcome.backends += {side.runner.backend_name or ""} - {"", *self._outcome.backends}
            if objection := self._objection(side):
                self.trouble[point] = objection
            elif self._runtime.timing:
                side.start_timing(self._outcome.inputs)
                self._race(leader, point, 1 if leader == point else _PAIRS)
        except (SideRaisedError, PerfguardError) as error:
            if must_run or isinstance(error, _SharedStateError):
                raise
            self.trouble[point] = f"it raised {error_line(getattr(error, 'error', error))}"
        if point in self.trouble or point not in self.seconds:
            self.seconds[point] = math.inf
        for loser in self._sides.keys() - set(self.ranked()[:_FINALISTS]):
            self._sides.pop(loser).close()

    def settle(self) -> None:
        """Spend longer on the close rivals."""
        __tracebackhide__ = True
        for rival in self.ranked()[1:_FINALISTS]:
            leader = self.ranked()[0]
            if rival != leader and self.seconds[rival] < _CLOSE * self.seconds[leader]:
                self._race(leader, rival, _PAIRS_FOR_FINALISTS)


def _search(search: _Search, space: Space, chosen: Point | None, case: Case, runtime: Runtime) -> None:
    __tracebackhide__ = True
    points = proposals(space, search.seconds)
    search.enter(chosen or next(space.points()), must_run=chosen is not None)
    if not runtime.timing:
        return
    start = runtime.clock.now()
    for point in points:
        search.enter(point)
        elapsed = runtime.clock.now() - start
        if runtime.progress:
            runtime.progress(f"tried {len(search.seconds):,} of {space.size:,} settings", elapsed)
        if space.size > RACED_IN_FULL and len(search.seconds) >= RACED_IN_FULL // 2 and elapsed > case.options.budget:
            break
    search.settle()


def _ranking(search: _Search, space: Space, chosen: Point | None) -> Iterator[list[str]]:
    ranked = search.ranked()
    for rank, point in enumerate(ranked, start=1):
        seconds = search.seconds[point]
        relative = times(seconds / search.seconds[ranked[0]])
        yield [str(rank), space.text(point), duration(seconds), relative, "chosen" if point == chosen else ""]
    for point, why in search.trouble.items():
        yield ["-", space.text(point), "", "", why]


def _confirm(search: _Search, best: Point, chosen: Point, case: Case, runtime: Runtime) -> Outcome:
    """On new builds and new samples, so that luck in the search cannot fail a test."""
    __tracebackhide__ = True
    options = replace(
        case.options, min_speedup=None, max_memory_ratio=None, max_slowdown=case.options.max_regret, measure=True
    )
    duel = Case("compare", {"reference": search.build(best), "candidate": search.build(chosen)}, case.args, options)
    outcome = compare(duel, runtime)
    outcome.replay_as = duel
    return outcome


def tune(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options, space = case.options, Space(case.callables["space"])
    if not callable(case.callables["build"]):
        raise PerfguardError(
            f"build is not callable: got {brief(case.callables['build'])}. It takes a setting by keyword."
        )
    chosen = None if case.callables["chosen"] is None else space.point_of(case.callables["chosen"])
    if chosen is None and options.max_regret is not None:
        raise PerfguardError("max_regret needs chosen={...}, the setting that you ship. Give it, or max_regret=None.")
    with running(case, [], "max_regret") as outcome, use_settings(current_settings()), limit_threads(options.threads):
        with contextlib.closing(_Search(case, space, outcome, runtime)) as search:
            _search(search, space, chosen, case, runtime)
        if not search.ranked():
            raise PerfguardError(f"no setting could run. For the first, {next(iter(search.trouble.values()))}")
        if not runtime.timing:
            return outcome
        best, limit = search.ranked()[0], outcome.limit
        lines = [f"the best setting is {space.text(best)}"]
        if chosen is not None and best != chosen:
            confirmed = _confirm(search, best, chosen, case, runtime)
            vars(outcome).update(vars(confirmed), limit=limit)
            lines = [f"the chosen setting is the candidate, and {space.text(best)} the reference", outcome.message]
            if outcome.timing:
                gain = times(1 / outcome.timing.ratio)
                verdict = f"{space.text(best)} is {gain} as fast as the chosen {space.text(chosen)}"
                _, *details = outcome.message.split("\n  ")
                lines = [verdict + (f", {limit} allowed" if limit else ""), *details]
                lines[1] = lines[1].replace("reference", "best").replace("candidate", "chosen")
        outcome.best, outcome.ranking = space.setting(best), list(_ranking(search, space, chosen))
        outcome.found = f"tried {len(search.seconds):,} of {space.size:,} settings"
        outcome.message = "\n  ".join([*lines, labelled("search", outcome.found), *ranking_lines(outcome.ranking)])
    return outcome
