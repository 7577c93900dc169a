"""The course of the search for a place: the stage, then the values, then the experiments."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import threadpoolctl

from ...arrays.cases import Case
from ...arrays.randomness import set_random_state
from ...arrays.tracing import Watcher
from ...backends.models import has_steps
from ...backends.runners import StageName, Watched
from ...comparison.outputs import OutputComparison
from ...comparison.pair import SidePair
from ...errors import PerfguardError
from ...findings import Finding
from ...log import logger
from ...running.runtime import Deadline
from ...running.side import Side
from ..precision import in_full_precision
from .buildup import Added, added_errors
from .excerpts import excerpt_of
from .findings import Excerpt, InRuntimes, InStage, RowsMix, SearchEnded, Where
from .matching import CANDIDATE, REFERENCE, Matching, output_steps
from .mismatch import Mismatch
from .mixing import first_mixing_step
from .naming import confirmed_place, outcome_of
from .search import Search
from .traces import Trace
from .watching import Budget, LimitError, SearchLimit, UnrepeatableError

_SHOWS_FROM = 0.3  # A stage shows the mismatch if it has at least this share of it.
_MIXING_SHARE, _MIXING_ALWAYS = 0.01, 1e-3  # Rows mix from this share of the mismatch on, or from this relative change.
# An optimiser cannot be interrupted, and can take this many times as long as following the graph before it did.
_OPTIMISER_COST = 2


def _as_the_side_runs(side: Side, watched_on: Callable[[Case], Watched]) -> Callable[[Case], Watched]:
    """Give the side's first call on a case, from its random state and with its own conversions."""

    def watched(run: Watched, watcher: Watcher) -> Any:
        if side.random_start:
            set_random_state(side.random_start)
        return side.adapter.output_from(run(watcher)) if side.adapter else run(watcher)

    return lambda case: functools.partial(watched, watched_on(side.calls_for(case)[0]))


class _Locator:
    def __init__(self, pair: SidePair[Side], budget: Budget, stack: contextlib.ExitStack) -> None:
        self._pair, self._budget, self._stack = pair, budget, stack
        self._following: tuple[int, Trace | None] | None = REFERENCE, None
        self._search: Search | None = None
        self._errors: dict[int, Added] = {}
        self._place: Where | None = None
        self._excerpt: Excerpt | None = None
        self._others: list[Finding] = []
        one, other = (side.runner.graph() for side in pair.sides)
        self._share_a_graph = bool(one and other and one.is_same_as(other))

    def _trace(self, side: int, case: Case, mismatch: Mismatch) -> tuple[Trace, Callable[[Case], Watched]] | None:
        """Record the first of the side's stages that shows the mismatch. Also return what runs that stage."""
        owner, earlier = self._pair.sides[side], list[StageName]()
        self._following, left_before = (side, None), self._budget.seconds_left
        for stage in owner.runner.stages(owner.setup, owner.calls_for(case)[0]):
            if self._share_a_graph and stage.name.kind == "module":
                continue
            self._budget.check()
            left = self._budget.seconds_left
            if stage.name.kind == "optimiser" and left < _OPTIMISER_COST * (left_before - left):
                raise LimitError("time")
            left_before = left
            with contextlib.ExitStack() as stack:
                watched_on = _as_the_side_runs(owner, stack.enter_context(stage.open()))
                trace = Trace(watched_on(case), self._budget)
                self._following = side, trace
                trace.record()
                if not trace.values:
                    raise LimitError("opaque")
                if mismatch.share_left(side, trace.output) >= _SHOWS_FROM:
                    if self._share_a_graph and not earlier:
                        self._others += [] if self._others or side == REFERENCE else [InRuntimes()]
                    elif earlier or (side == CANDIDATE and stage.name.kind != "code"):
                        self._others.append(InStage(owner.name, stage.name, tuple(earlier)))
                    self._stack.enter_context(stack.pop_all())
                    return trace, watched_on
            earlier.append(stage.name)
        self._others.append(InStage(owner.name, None, tuple(earlier)))
        return None

    def compare(self, case: Case, mismatch: Mismatch) -> None:
        traces = []
        for side in (REFERENCE, CANDIDATE):
            if (traced := self._trace(side, case, mismatch)) is None:
                return
            traces.append(traced[0])
        self._following = None
        matching = Matching(*traces)
        self._search = search = Search(matching, mismatch.share_left)
        search.run(mismatch.size)
        found = search.confirmed
        if found:
            self._place = confirmed_place(self._pair.names, found)
            self._excerpt = excerpt_of(found)
        if not (found and found.outcome.mends_outputs):
            added_errors(matching, self._errors)

    def _find_mixing(self, case: Case, mismatch: Mismatch) -> bool:
        """Return False if the rows are not seen to mix, so that a single row is worth comparing."""
        batch = self._pair.batch(case)
        if batch.size < 2 or (traced := self._trace(CANDIDATE, case, mismatch)) is None:
            return batch.size >= 2
        (trace, watched_on), rows = traced, range(batch.size)
        changed = ([(row + 1) % batch.size if row % 2 == parity else row for row in rows] for parity in (0, 1))
        runs = [watched_on(batch.take(case, each)) for each in (list(rows), *changed)]
        step = first_mixing_step(trace, runs, output_steps(trace), min(_MIXING_SHARE * mismatch.size, _MIXING_ALWAYS))
        if step is None:
            self._others.clear()
            return False
        self._place = RowsMix(self._pair.names, trace.spot_of(step))
        return True

    def compare_with_loop(self, case: Case, mismatch: Mismatch, by_tolerances: bool) -> None:
        """If the rows stand alone, one row shows the mismatch too, unless it comes with the size of the batch."""
        if not self._find_mixing(case, mismatch):
            self._budget.check()
            row = self._pair.batch(case).take(case, [0])
            if (of_row := Mismatch(self._pair, self._pair.score(row).outputs, by_tolerances)).size:
                self.compare(row, of_row)

    def ended_by(self, limit: SearchLimit) -> None:
        side, trace = self._following or (None, None)
        if limit == "opaque" and not any(each.runner.is_a_model for each in self._pair.sides):
            return  # Nobody expects layers of two plain functions.
        values = trace.values if trace else []
        name = None if side is None else self._pair.names[side]
        self._others.append(
            SearchEnded(limit, name, len(values), values[-1].place if values else None, self._budget.seconds)
        )

    def findings(self) -> list[Finding]:
        self._budget.lift()
        if self._search is None:
            return [*filter(None, [self._place]), *self._others]
        found = outcome_of(self._pair.names, self._search, self._place, self._errors, self._excerpt)
        return sorted([*self._others, *found], key=lambda each: not isinstance(each, Where))


def _is_pipeline_against_graph(pair: SidePair[Side]) -> bool:
    code, graph = sorted((side.runner for side in pair.sides), key=lambda runner: runner.runs_graph)
    if pair.reference.is_loop or code.runs_graph or not graph.runs_graph:
        return False
    return has_steps(getattr(code.model, "__self__", None))


def _search(
    pair: SidePair[Side], case: Case, outputs: tuple[Any, Any], by_tolerances: bool, deadline: Deadline
) -> list[Finding]:
    if not (mismatch := Mismatch(pair, outputs, by_tolerances)).size:  # Only gradients or changes differ.
        return []
    if _is_pipeline_against_graph(pair):
        from .pipelines import first_step_that_differs

        return first_step_that_differs(pair, case, mismatch, Budget(deadline))
    with contextlib.ExitStack() as stack:
        # The sketches' small products would set a second pool of threads spinning against the model's.
        stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        locator = _Locator(pair, Budget(deadline), stack)
        try:
            if pair.reference.is_loop:
                locator.compare_with_loop(case, mismatch, by_tolerances)
            else:
                locator.compare(case, mismatch)
        except LimitError as error:
            locator.ended_by(error.limit)
        except MemoryError:
            locator.ended_by("memory")
        return locator.findings()


def locate(
    pair: SidePair[Side], comparison: OutputComparison, by_tolerances: bool, deadline: Deadline
) -> list[Finding]:
    """Find where the sides part. Nothing that happens here may change the verdict."""
    try:
        with in_full_precision(pair, comparison, deadline) as outputs:
            return _search(pair, comparison.case, outputs, by_tolerances, deadline)
    except (UnrepeatableError, PerfguardError):
        logger.debug("the sides cannot be followed step by step", exc_info=True)
    except Exception:
        logger.warning("the search for the place of a mismatch broke off", exc_info=True)
    return []
