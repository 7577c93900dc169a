"""``--perfguard-benchmarks``: take over the tests that were written for pytest-benchmark or pytest-codspeed."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Generator
from types import ModuleType

import pytest

from .benchmark_fixture import BenchmarkFixture

__tracebackhide__ = True

NAMES = ("benchmark", "codspeed_benchmark")  # of the fixtures, and of the markers
_FIXTURE = pytest.StashKey[BenchmarkFixture]()
# Where tests import the fixture's type from.
_TYPE_MODULES = {"pytest_codspeed": "plugin", "pytest_benchmark": "fixture"}


def _uses_fixture(item: pytest.Item) -> bool:
    return not set(NAMES).isdisjoint(getattr(item, "fixturenames", ()))


def is_benchmark(item: pytest.Item) -> bool:
    return _uses_fixture(item) or any(item.get_closest_marker(name) for name in NAMES)


def _stand_in_for_missing_plugins(cleanup: contextlib.ExitStack) -> None:
    for package, submodule in _TYPE_MODULES.items():
        if package in sys.modules or importlib.util.find_spec(package):
            continue
        for name in (f"{package}.{submodule}", package):
            sys.modules[name] = module = ModuleType(name)
            vars(module).update(BenchmarkFixture=BenchmarkFixture, __spec__=importlib.machinery.ModuleSpec(name, None))
            cleanup.callback(sys.modules.pop, name, None)
        setattr(sys.modules[package], submodule, sys.modules[f"{package}.{submodule}"])


def _fixture_for(item: pytest.Item) -> BenchmarkFixture:
    kind: type = BenchmarkFixture
    is_loaded = item.config.pluginmanager.has_plugin
    if is_loaded("benchmark"):  # it refuses a fixture of this name and another type
        from pytest_benchmark.fixture import BenchmarkFixture as Theirs

        kind = type("BenchmarkFixture", (BenchmarkFixture, Theirs), {})
    owns_both = is_loaded("codspeed") and (item.config.getoption("codspeed") or not is_loaded("benchmark"))
    item.stash[_FIXTURE] = kind(item, owns_both or "codspeed_benchmark" in getattr(item, "fixturenames", ()))
    return item.stash[_FIXTURE]


class _Fixtures:
    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        """Gates a function's time against another revision, and returns its result."""
        return _fixture_for(request.node)

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        """The same as benchmark."""
        return _fixture_for(request.node)


def _gate_whole_test(item: pytest.Function, undo: contextlib.ExitStack) -> None:
    # Another plugin runs an async test, so there pytest's own few microseconds are timed too.
    attribute = "runtest" if inspect.iscoroutinefunction(item.obj) else "obj"
    body, benchmark = getattr(item, attribute), _fixture_for(item)

    @functools.wraps(body)
    def gated(*args: object, **kwargs: object) -> object:
        return benchmark(body, *args, **kwargs)

    setattr(item, attribute, gated)
    undo.callback(setattr, item, attribute, body)


class Benchmarks:
    def __init__(self, config: pytest.Config, cleanup: contextlib.ExitStack) -> None:
        for name in NAMES:
            config.addinivalue_line("markers", f"{name}: the whole test is a benchmark")
        _stand_in_for_missing_plugins(cleanup)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        session.config.pluginmanager.register(_Fixtures())  # after every plugin's, so that ours win
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with contextlib.ExitStack() as undo:
            has_own_checks = _uses_fixture(item) or "perfguard" in getattr(item, "fixturenames", ())
            if isinstance(item, pytest.Function) and is_benchmark(item) and not has_own_checks:
                _gate_whole_test(item, undo)
            if _FIXTURE in item.stash:
                undo.callback(item.stash[_FIXTURE].describe_checks)
            return (yield)
