"""What pytest knows of a test. Its undocumented ``callspec`` and ``_fixtureinfo`` are read only here."""

from types import SimpleNamespace
from typing import Any

import pytest

from ..report.records import PlaceInGrid

BACKEND_FIXTURE = "perfguard_backend"
NO_BACKEND = "no-backend"  # This is the id of a test that is left with none.
_NO_PARAMETERS = SimpleNamespace(id="", params={}, indices={}, marks=())


def callspec_of(item: pytest.Item) -> Any:
    """The ``id``, ``params``, ``indices`` and ``marks`` of a test's parameters, which are empty if it has none."""
    return getattr(item, "callspec", _NO_PARAMETERS)


def uses_fixture(item: pytest.Item, *names: str) -> bool:
    return not set(names).isdisjoint(getattr(item, "fixturenames", ()))


def uses_or_is_marked(item: pytest.Item, *names: str) -> bool:
    return uses_fixture(item, *names) or any(map(item.get_closest_marker, names))


def backend_of(item: pytest.Item) -> str | None:
    name = callspec_of(item).params.get(BACKEND_FIXTURE)
    return name.lower() if isinstance(name, str) else None


def place_in_grid(item: pytest.Item) -> PlaceInGrid:
    """The test's id as its function, and its parameters without the backend."""
    parameters = callspec_of(item).id
    function = item.nodeid.removesuffix(f"[{parameters}]")
    if BACKEND_FIXTURE in callspec_of(item).params:
        parameters = parameters.removesuffix(backend_of(item) or NO_BACKEND).removesuffix("-")
    return {"test": item.nodeid, "function": function, "parameters": parameters}


def has_lasting_fixture(test: pytest.Item) -> bool:
    """Whether the test uses a fixture on the backend that outlives its module. pytest has no public way to ask."""
    definitions = getattr(getattr(test, "_fixtureinfo", None), "name2fixturedefs", {})
    return any(
        definition.scope in ("session", "package") and BACKEND_FIXTURE in definition.argnames
        for overrides in definitions.values()
        for definition in overrides
    )
