"""Order tests so that a fixture which is built on a backend for the whole run is built once for each."""

import pytest

from .markers import BACKEND_FIXTURE, backend_of


def has_lasting_fixture(test: pytest.Item) -> bool:
    """Whether it uses a fixture on the backend that outlives its module. pytest has no public way to ask."""
    definitions = getattr(getattr(test, "_fixtureinfo", None), "name2fixturedefs", {})
    return any(
        definition.scope in ("session", "package") and BACKEND_FIXTURE in definition.argnames
        for overrides in definitions.values()
        for definition in overrides
    )


def grouped_by_backend(items: list[pytest.Item]) -> list[pytest.Item]:
    """Only tests with such a fixture move. pytest's own grouping goes by a backend's place in each test's list."""
    groups: dict[str, list[pytest.Item]] = {}
    others = []
    for item in items:
        if (backend := backend_of(item)) and has_lasting_fixture(item):
            groups.setdefault(backend, []).append(item)
        else:
            others.append(item)
    moved = [item for group in groups.values() for item in group]
    if not moved:
        return items
    # Ahead of that module's other tests, whose own backend would be torn down with the module.
    start = next(index for index, item in enumerate(items) if item.path == moved[0].path)
    return [*others[:start], *moved, *others[start:]]
