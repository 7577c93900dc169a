"""The object behind the ``perfguard`` fixture."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import pytest

from ..backends import registry
from ..backends.base import Backend
from ..bundle.origin import Origin
from ..checks.case import Case, Outcome, Runtime
from ..checks.catalog import CHECKS
from ..checks.cold_start import checked_calls
from ..checks.regression import regression
from ..checks.scaling import checked_sizes
from ..checks.space import Space
from ..errors import PerfguardError, PerfguardFailure, PerfguardWarning, add_note
from ..options import CHECK_LIMITS
from ..results import Result
from .markers import Plan
from .progress import Progress
from .recording import record_check
from .settings import AGAINST, HELPER, REPLAY

_TEST_FRAME = 4  # from _conclude, through _run and the check's method


class Perfguard:
    """Checks for one test. Each compares outputs first, and then speed if it has a limit."""

    def __init__(self, item: pytest.Item, plan: Plan) -> None:
        self._item, self._plan = item, plan
        self._results: dict[int, Result] = {}  # by position

    @property
    def backend(self) -> Backend:
        """The backend that this run of the test is for."""
        if self._plan.backend is None:
            raise PerfguardError(
                "this test does not run once for each backend. "
                "Mark it with @pytest.mark.perfguard(backends=[...]), or use the perfguard_backend fixture."
            )
        return registry.get_backend(self._plan.backend)

    def compare(self, reference: Any, candidate: Any, /, *args: Any, **options: Any) -> Result:
        """Assert that both give the same output for ``args``, within ``min_speedup`` or ``max_slowdown``."""
        __tracebackhide__ = True
        callables = {"reference": reference, "candidate": candidate}
        return self._run(Case("compare", callables, args, self._plan.options_for("compare", options)))

    def batch_vs_loop(
        self,
        fn: Any,
        /,
        *args: Any,
        loop: Callable[..., Any] | None = None,
        in_axes: int | tuple[int | None, ...] | None = 0,
        out_axis: int = 0,
        **options: Any,
    ) -> Result:
        """Assert that one batched call equals a loop over its items, and is ``min_batch_speedup`` times faster.

        The loop gives ``fn`` slices of length 1, or ``loop`` each item without its batch axis.
        """
        __tracebackhide__ = True
        callables = {"fn": fn} if loop is None else {"fn": fn, "loop": loop}
        merged = self._plan.options_for("batch_vs_loop", options)
        return self._run(Case("batch_vs_loop", callables, args, merged, {"in_axes": in_axes, "out_axis": out_axis}))

    def scaling(
        self, fn: Any, make_args: Callable[[Any], tuple[Any, ...]], /, sizes: Iterable[float], **options: Any
    ) -> Result:
        """Assert that the time of ``fn(*make_args(size))`` grows no faster than ``size ** max_exponent``."""
        __tracebackhide__ = True
        callables, merged = {"fn": fn, "make_args": make_args}, self._plan.options_for("scaling", options)
        return self._run(Case("scaling", callables, (), merged, {"sizes": checked_sizes(sizes)}))

    def cold_start(self, fn: Any, calls: Iterable[tuple[Any, ...]], /, **options: Any) -> Result:
        """Assert ``max_compiles`` and ``max_cold_ratio`` for the first pass of ``fn`` over argument tuples."""
        __tracebackhide__ = True
        merged = self._plan.options_for("cold_start", options)
        return self._run(Case("cold_start", {"fn": fn}, checked_calls(calls), merged))

    def track(self, fn: Any, /, *args: Any, **options: Any) -> Result:
        """Under --perfguard-against, assert the same output as at that revision, within ``max_regression``.

        Without the flag, only measure.
        """
        __tracebackhide__ = True
        return self._run(Case("track", {"fn": fn}, args, self._plan.options_for("track", options)))

    def tune(
        self,
        build: Callable[..., Any],
        space: Mapping[str, Iterable[Any]],
        /,
        *args: Any,
        chosen: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Result:
        """Assert that no correct setting in ``space`` beats ``build(**chosen)`` by more than ``max_regret``."""
        __tracebackhide__ = True
        merged = self._plan.options_for("tune", options)
        return self._run(Case("tune", {"build": build, "space": Space(space).values, "chosen": chosen}, args, merged))

    def __reduce__(self) -> tuple[Any, ...]:
        # A callable may close over this fixture to reach the backend, which is all that a bundle needs.
        return SimpleNamespace, (), {"backend": self.backend if self._plan.backend else None}

    def _run(self, case: Case) -> Result:
        __tracebackhide__ = True
        plan, plugins = self._plan, self._item.config.pluginmanager
        plan.checks_run += 1
        if helper := plugins.get_plugin(HELPER):
            served: Result = helper.meet(case, plan.checks_run)
            return served
        if replaying := plugins.get_plugin(REPLAY):
            case = replaying.substitute(case, plan.checks_run)
        against, progress = plugins.get_plugin(AGAINST), Progress(self._item.config)
        runtime = Runtime(timing=not plan.settings.timing_off_by, progress=progress)
        is_tracked = case.check == "track"
        with contextlib.closing(progress):
            if not (is_tracked and against):
                outcome = CHECKS[case.check](case, runtime)
                self._conclude(case, outcome, Origin(self._item.nodeid, plan.checks_run, plan.backend))
            if against and "max_regression" in CHECK_LIMITS[case.check]:
                revisions = against.revisions(self._item, plan.checks_run, self._results)
                outcome = regression(case, revisions, runtime)
                if outcome.new and is_tracked:
                    plan.skip_after = f"new: {outcome.new}"
                origin = Origin(self._item.nodeid, plan.checks_run, plan.backend, against.name)
                self._conclude(case, outcome, origin, revisions.note)
        return self._results[plan.checks_run]

    def _conclude(self, case: Case, outcome: Outcome, origin: Origin, note: str | None = None) -> None:
        __tracebackhide__ = True
        plan = self._plan
        bundle, lines = record_check(self._item, plan, case, outcome, origin, note)
        result = outcome.result(bundle)
        self._results.setdefault(origin.position, result)  # a check's own result, if it has two
        is_timed = (
            case.check in ("track", "scaling", "tune") or case.options.measure or (outcome.limit and not origin.against)
        )
        if plan.settings.skips_timed_tests and is_timed:
            plan.skip_after = "outputs were checked, but not speed (--benchmark-skip)"
        for text in outcome.warnings:
            # Under -W error, a warning must not take the failure's place.
            with contextlib.suppress(PerfguardWarning) if outcome.failed else contextlib.nullcontext():
                warnings.warn(text, PerfguardWarning, stacklevel=_TEST_FRAME)
        if outcome.error is not None:
            for line in lines:
                add_note(outcome.error, f"  {line}")
            raise outcome.error
        if outcome.failed:
            raise PerfguardFailure("\n  ".join([outcome.message, *lines]), result)
        if outcome.verdict == "inconclusive" and not outcome.new and case.options.on_inconclusive == "skip":
            pytest.skip(f"inconclusive: {' '.join(outcome.message.split())}")
