"""What a test's markers ask for, and the rules that keep a gate from vanishing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pytest

from ..api.examples import Positions
from ..api.levels import call_level, checked_level, is_by_backend, merge_for_backend, refuse_values_by_backend
from ..backends.names import backend_list, expand_cuda
from ..errors import PerfguardError
from ..options import LIMITS, PER_BACKEND, RULES, Level, Options
from ..wording import brief, suggest
from .items import backend_of, callspec_of
from .settings import SETTINGS

if TYPE_CHECKING:
    from ..checks.check import Check
    from ..report.records import CheckRecord
    from ..results import Result

__tracebackhide__ = True


def named_backends(node: pytest.Item) -> list[str] | None:
    """The nearest marker's ``backends=``, as written."""
    for mark in node.iter_markers("perfguard"):
        if "backends" in mark.kwargs:
            return backend_list(mark.kwargs["backends"], "in the perfguard marker")
    return None


def _marker_level(mark: pytest.Mark) -> Level:
    where = "in the perfguard marker"
    if mark.args:
        raise PerfguardError(
            f"the perfguard marker takes options by name, as in min_speedup=2; got {brief(mark.args[0])}."
        )
    for name in mark.kwargs:
        if name not in RULES and name != "backends":
            raise PerfguardError(f"unknown option {name!r} {where}. {suggest(name, [*RULES, 'backends'])}")
    return checked_level({name: value for name, value in mark.kwargs.items() if name != "backends"}, where)


class Plan:
    """One test's options by level, and what its checks have used of them."""

    def __init__(self, item: pytest.Item) -> None:
        self.settings = item.config.stash[SETTINGS]
        self.backend, self.named = backend_of(item), named_backends(item)
        self.positions = Positions()
        self.recordings = Positions()  # These checks have a recording in the test's own folder.
        self.uncompared: PerfguardError | None = None  # An example's outputs held no values.
        self.results: dict[int, Result] = {}  # The key is a check's position.
        self.records: list[CheckRecord] = []  # These have yet to be attached to a report of pytest's.
        self.raised: Exception | None = None  # The latest of those checks to fail has raised this.
        self.packed_bundles: dict[str, str] = {}  # A remote worker sends these to the controller, by path.
        self.uses_fixture = False
        self.cannot_take_model = False  # The test skipped because its backend cannot run the model.
        self.skip_after: str | None = None  # The test runs to its end, and is then skipped for this reason.
        self._used: set[str] = set()
        param_marks = [mark for mark in callspec_of(item).marks if mark.name == "perfguard"]
        if any("backends" in mark.kwargs for mark in param_marks):
            raise PerfguardError(
                "backends= has no effect on a pytest.param, as backends are chosen before parameters. "
                "Put it on the test's marker."
            )
        marks = list(item.iter_markers_with_node("perfguard"))
        # pytest lists a parameter's marks after the function's own, but they are the more specific.
        own = [mark for node, mark in marks if node is item and not any(mark is each for each in param_marks)]
        self._own = [_marker_level(mark) for mark in (*param_marks, *own)]
        self._has_own_backends = any("backends" in mark.kwargs for mark in own)
        self._inherited = [_marker_level(mark) for node, mark in marks if node is not item]
        for level in self._own:
            self._refuse_idle_keys(level)

    def _refuse_idle_keys(self, level: Level) -> None:
        if self.backend is None:
            refuse_values_by_backend(
                level,
                "this test does not run once for each backend. Give one value, or add backends=[...] to its marker.",
            )
        listed = expand_cuda(self.named or self.settings.default_backends)
        for name, values in level.items():
            for key in values if is_by_backend(name, values) else ():
                if key not in ("default", self.backend) and set(expand_cuda([key])).isdisjoint(listed):
                    raise PerfguardError(
                        f"{name} has a value for {key}, but this test runs on {', '.join(listed)}. "
                        f"Add {key} to backends=[...], or remove the value."
                    )

    @property
    def names_its_backend(self) -> bool:
        """Whether a marker lists the backend, or the test's own has a value for it."""
        keyed = (level[name] for level in self._own for name in PER_BACKEND if isinstance(level.get(name), Mapping))
        return self.backend in (self.named or ()) or any(self.backend in values for values in keyed)

    def options_for(self, check: Check, given: Mapping[str, object]) -> Options:
        level = call_level(given, check.name, check.accepted_limits, check.is_comparison)
        self._refuse_idle_keys(level)
        self._used.update(check.accepted_limits)
        levels = [self.settings.flags, level, *self._own, *self._inherited, self.settings.ini]
        return merge_for_backend(levels, self.backend)

    def refuse_unused(self) -> None:
        """Fail a test that has passed without using what its marker asks for."""
        if self.uncompared and not self.results:
            raise PerfguardError(f"in every example, {self.uncompared}")
        if self._own and not (self.uses_fixture or self.positions.last):
            raise PerfguardError(
                "this test has a perfguard marker, but uses neither of its fixtures, and runs no check. "
                "The marker never times the test's body: add the perfguard fixture and call perfguard.compare(...)."
            )
        if self._has_own_backends and not self.uses_fixture:
            raise PerfguardError(
                "the marker has backends=, but this test ran only once. Add the perfguard_backend fixture to it."
            )
        own = merge_for_backend([*self._own, dict.fromkeys(LIMITS)], self.backend)  # No limit has a default here.
        for name in LIMITS:
            if getattr(own, name) is not None and name not in self._used:
                from ..checks.catalog import CHECKS

                takers = (check for check in CHECKS.values() if name in check.accepted_limits and not check.is_adopted)
                checks = [f"perfguard.{check.name}()" for check in takers]
                raise PerfguardError(
                    f"no check used the marker's {name}. Call {' or '.join(checks)} in this test, or remove it."
                )


PLAN = pytest.StashKey[Plan]()


def plan_of(item: pytest.Item) -> Plan:
    if PLAN not in item.stash:
        item.stash[PLAN] = Plan(item)
    return item.stash[PLAN]
