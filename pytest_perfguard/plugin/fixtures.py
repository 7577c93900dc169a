"""The two fixtures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..backends import registry
from ..backends.names import split_names
from ..errors import PerfguardError
from .markers import plan_of

if TYPE_CHECKING:
    from ..api.guard import Perfguard
    from ..backends.base import Backend

__tracebackhide__ = True


@pytest.fixture
def perfguard(request: pytest.FixtureRequest) -> Perfguard:
    """Checks on outputs and speed: compare(), batch_vs_loop(), scaling(), cold_start(), track(), tune()."""
    from ..api.guard import Perfguard
    from .hosts import ItemHost

    plan_of(request.node).uses_fixture = True
    return Perfguard(ItemHost(request.node))


@pytest.fixture(scope="session")
def perfguard_backend(request: pytest.FixtureRequest) -> Backend:
    """Runs the test once for each backend. Its load(model) gives a callable on that backend."""
    if not hasattr(request, "param"):
        raise PerfguardError(
            "perfguard_backend was asked for after the tests were collected, too late to run once for each "
            "backend. Name it as an argument of the test or of a fixture."
        )
    name = split_names(request.param, "given for perfguard_backend")[0]
    if reason := registry.why_unavailable(name):
        pytest.skip(reason)
    return registry.get_backend(name)
