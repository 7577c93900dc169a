"""What a test's markers ask for, and the rules that keep a gate from vanishing."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from ..backends.names import CUDA_BACKENDS, backend_list, expand_cuda
from ..errors import PerfguardError
from ..options import CHECK_LIMITS, LIMITS, PER_BACKEND, RULES, Options, checked_value, merge, refuse_both_ways
from ..wording import brief, suggest
from .settings import SETTINGS

BACKEND_FIXTURE = "perfguard_backend"


def _by_backend(name: str, values: Mapping[Any, Any], where: str) -> dict[str, Any]:
    if not values:
        raise PerfguardError(f"{name}={{}} {where} is empty. Give a value for a backend, or for 'default'.")
    found: dict[str, Any] = {}
    for key, value in values.items():
        is_default = isinstance(key, str) and key.lower() == "default"
        for backend in ["default"] if is_default else backend_list([key], f"in {name} {where}"):
            found[backend] = checked_value(name, value, where)
    return found


def checked_level(options: Mapping[str, Any], where: str) -> dict[str, Any]:
    """One level of options. In a dict by backend, ``cuda`` is still one key."""
    level = {}
    for name, value in options.items():
        if name in PER_BACKEND and isinstance(value, Mapping):
            level[name] = _by_backend(name, value, where)
        else:
            level[name] = checked_value(name, value, where)
    refuse_both_ways(level, where)
    return level


def _spelled_out(level: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {**dict.fromkeys(CUDA_BACKENDS, value["cuda"]), **value}
        if name in PER_BACKEND and isinstance(value, Mapping) and "cuda" in value
        else value
        for name, value in level.items()
    }


def named_backends(node: pytest.Item) -> list[str] | None:
    """The nearest marker's ``backends=``, as written."""
    for mark in node.iter_markers("perfguard"):
        if "backends" in mark.kwargs:
            return backend_list(mark.kwargs["backends"], "in the perfguard marker")
    return None


def backend_of(item: pytest.Item) -> str | None:
    name = getattr(getattr(item, "callspec", None), "params", {}).get(BACKEND_FIXTURE)
    return name.lower() if isinstance(name, str) else None


def place_in_grid(item: pytest.Item) -> dict[str, str]:
    """The test's id as its function, and its parameters without the backend."""
    parameters = getattr(getattr(item, "callspec", None), "id", "")
    function = item.nodeid.removesuffix(f"[{parameters}]")
    if backend := backend_of(item):
        parameters = parameters.removesuffix(backend).removesuffix("-")
    return {"test": item.nodeid, "function": function, "parameters": parameters}


def _marker_level(mark: pytest.Mark) -> dict[str, Any]:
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
        __tracebackhide__ = True
        self.settings = item.config.stash[SETTINGS]
        self.backend, self.named = backend_of(item), named_backends(item)
        self.checks_run = 0
        self.records: list[dict[str, Any]] = []
        self.uses_fixture = False
        self.skip_after: str | None = None  # the test runs to its end, and is then reported as skipped
        self._used: set[str] = set()
        param_marks = [
            mark for mark in getattr(getattr(item, "callspec", None), "marks", ()) if mark.name == "perfguard"
        ]
        if any("backends" in mark.kwargs for mark in param_marks):
            raise PerfguardError(
                "backends= has no effect on a pytest.param, as backends are chosen before parameters. "
                "Put it on the test's marker."
            )
        marks = list(item.iter_markers_with_node("perfguard"))
        # pytest lists a parameter's marks after the function's own, but they are the more specific.
        own = [mark for node, mark in marks if node is item and not any(mark is each for each in param_marks)]
        self._own = [_marker_level(mark) for mark in (*param_marks, *own)]
        self._inherited = [_marker_level(mark) for node, mark in marks if node is not item]
        for level in self._own:
            self._refuse_idle_keys(level)

    def _refuse_idle_keys(self, level: Mapping[str, Any]) -> None:
        listed: Sequence[str] = expand_cuda(self.named or self.settings.default_backends)
        for name, values in level.items():
            if name not in PER_BACKEND or not isinstance(values, Mapping):
                continue
            if self.backend is None:
                raise PerfguardError(
                    f"{name} is given by backend, but this test does not run once for each backend. "
                    "Give one value, or add backends=[...] to its marker."
                )
            for key in values:
                if key not in ("default", self.backend) and not set(expand_cuda([key])) & set(listed):
                    raise PerfguardError(
                        f"{name} has a value for {key}, but this test runs on {', '.join(listed)}. "
                        f"Add {key} to backends=[...], or remove the value."
                    )

    @property
    def names_its_backend(self) -> bool:
        """Whether a marker lists the backend, or the test's own has a value for it."""
        keyed = (level[name] for level in self._own for name in PER_BACKEND if isinstance(level.get(name), Mapping))
        return self.backend in (self.named or ()) or any(self.backend in values for values in keyed)

    def options_for(self, check: str, given: Mapping[str, Any]) -> Options:
        __tracebackhide__ = True
        if "backends" in given:
            raise PerfguardError("backends= belongs on the marker: @pytest.mark.perfguard(backends=[...]).")
        level = checked_level(given, f"in {check}()")
        self._refuse_idle_keys(level)
        for name in level:
            if name in LIMITS and name not in CHECK_LIMITS[check] and level[name] is not None:
                raise PerfguardError(f"{name} is not a limit of {check}(). Use {' or '.join(CHECK_LIMITS[check])}.")
        self._used.update(CHECK_LIMITS[check])
        levels = [self.settings.flags, level, *self._own, *self._inherited, self.settings.ini]
        return merge(map(_spelled_out, levels), self.backend)

    def refuse_unused(self) -> None:
        """Call once the test's body has passed."""
        __tracebackhide__ = True
        if self._own and not self.uses_fixture:
            raise PerfguardError(
                "this test has a perfguard marker, but uses neither the perfguard nor the perfguard_backend "
                "fixture. The marker never times the test's body: add the fixture and call perfguard.compare(...)."
            )
        own = merge([*map(_spelled_out, self._own), dict.fromkeys(LIMITS)], self.backend)  # no defaults
        for name in LIMITS:
            if getattr(own, name) is not None and name not in self._used:
                checks = " or ".join(f"perfguard.{check}()" for check, names in CHECK_LIMITS.items() if name in names)
                raise PerfguardError(f"no check used the marker's {name}. Call {checks} in this test, or remove it.")


PLAN = pytest.StashKey[Plan]()


def plan_of(item: pytest.Item) -> Plan:
    __tracebackhide__ = True
    if PLAN not in item.stash:
        item.stash[PLAN] = Plan(item)
    return item.stash[PLAN]
