"""The object behind the ``perfguard`` fixture."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from ..backends import registry
from ..backends.base import Backend
from ..checks.case import Case, Outcome, Runtime
from ..checks.catalog import CHECKS
from ..errors import PerfguardError, PerfguardFailure, PerfguardWarning, add_note
from ..report.record import record_of
from ..results import Result, labelled
from ..wording import error_line
from .markers import Plan
from .progress import Progress

_TEST_FRAME = 4  # from _conclude, through _run and the check's method


class Perfguard:
    """Checks for one test. Each compares outputs first, and then speed if it has a limit."""

    def __init__(self, item: pytest.Item, plan: Plan) -> None:
        self._item, self._plan = item, plan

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

    def __reduce__(self) -> tuple[Any, ...]:
        # A callable may close over this fixture to reach the backend, which is all that a bundle needs.
        return SimpleNamespace, (), {"backend": self.backend if self._plan.backend else None}

    def _run(self, case: Case) -> Result:
        __tracebackhide__ = True
        item, plan = self._item, self._plan
        plan.checks_run += 1
        if replaying := item.config.pluginmanager.get_plugin("perfguard-replay"):
            case = replaying.substitute(case, plan.checks_run)
        progress = Progress(item.config)
        try:
            outcome = CHECKS[case.check](case, Runtime(timing=plan.settings.timing, progress=progress))
        finally:
            progress.clear()
        # A replay leaves the bundle that it reads as it is.
        bundle, notes = self._store(case, outcome) if outcome.failed and not replaying else (None, [])
        name = item.nodeid.partition("::")[2] + (f" #{plan.checks_run}" if plan.checks_run > 1 else "")
        backend = plan.backend or next(reversed(outcome.backends), None)
        record = {**record_of(outcome), "test": item.nodeid, "name": name, "backend": backend}
        plan.records.append(record)
        return self._conclude(case, outcome, outcome.result(bundle), notes)

    def _store(self, case: Case, outcome: Outcome) -> tuple[Path | None, list[str]]:
        from ..bundle.writer import Origin, write_bundle

        settings = self._plan.settings
        origin = Origin(self._item.nodeid, self._plan.checks_run, self._plan.backend)
        try:
            written = write_bundle(case, outcome, origin, settings.directory, settings.max_bundle_size)
        except Exception as error:  # Trouble with a bundle must not hide the failure.
            return None, [labelled("bundle", f"not written ({error_line(error)}); --perfguard-dir moves it")]
        return written.path, written.notes(self._item.config.invocation_params.dir)

    @staticmethod
    def _conclude(case: Case, outcome: Outcome, result: Result, notes: list[str]) -> Result:
        __tracebackhide__ = True
        for text in outcome.warnings:
            # Under -W error, a warning must not take the failure's place.
            with contextlib.suppress(PerfguardWarning) if outcome.failed else contextlib.nullcontext():
                warnings.warn(text, PerfguardWarning, stacklevel=_TEST_FRAME)
        if outcome.error is not None:
            for note in notes:
                add_note(outcome.error, f"  {note}")
            raise outcome.error
        if outcome.failed:
            raise PerfguardFailure("\n  ".join([outcome.message, *notes]), result)
        if outcome.verdict == "inconclusive" and case.options.on_inconclusive == "skip":
            pytest.skip(f"inconclusive: {' '.join(outcome.message.split())}")
        return result
