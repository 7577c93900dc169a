"""``--perfguard-benchmarks``: take over the tests that were written for pytest-benchmark or pytest-codspeed."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import json
import statistics
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from types import ModuleType
from typing import Any

import pytest

from ...api.host import hosting
from ...errors import PerfguardError
from ..items import callspec_of, uses_fixture, uses_or_is_marked
from ..markers import plan_of
from ..settings import HELPER

__tracebackhide__ = True

BENCHMARK_NAMES = ("benchmark", "codspeed_benchmark")  # The fixtures and the markers have the same names.
_FIXTURE = pytest.StashKey["BenchmarkFixture"]()
# Tests import the fixture's type from these modules.
_TYPE_MODULES = {"pytest_codspeed": "plugin", "pytest_benchmark": "fixture"}


class Stats:
    """What tests read from ``benchmark.stats``, in seconds for one call of today's code."""

    def __init__(self, seconds: Sequence[float]) -> None:
        self.stats, self.data, self.rounds, self.iterations = self, list(seconds), len(seconds), 1
        self.min, self.max, self.total = min(seconds), max(seconds), sum(seconds)
        self.mean, self.median = statistics.fmean(seconds), statistics.median(seconds)
        self.stddev, self.ops = statistics.pstdev(seconds), 1 / max(self.mean, 1e-12)
        self.q1, _, self.q3 = statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else [self.min] * 3
        self.iqr = self.q3 - self.q1
        fence = 1.5 * self.iqr  # pytest-benchmark counts outliers by Tukey's rule.
        inside = [each for each in seconds if self.q1 - fence <= each <= self.q3 + fence]
        self.ld15iqr, self.hd15iqr, self.iqr_outliers = min(inside), max(inside), len(seconds) - len(inside)
        self.stddev_outliers = sum(abs(each - self.mean) > self.stddev for each in seconds)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"

    def as_dict(self, include_data: bool = False, flat: bool = False) -> dict[str, object]:
        """pytest-benchmark has the figures at the top for ``benchmark.stats.stats``, and under "stats" above that."""
        left_out = ("stats",) if include_data else ("stats", "data")
        figures = {name: value for name, value in vars(self).items() if name not in left_out}
        return figures if flat else {**figures, "stats": figures}

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]

    def get(self, name: str, default: object = None) -> object:
        return vars(self).get(name, default)


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # A built-in may have no signature.
        return False
    return False


class BenchmarkFixture:
    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, item: pytest.Item, is_codspeeds: bool) -> None:
        self._item, self._is_codspeeds = item, is_codspeeds
        callspec, marker = callspec_of(item), item.get_closest_marker("benchmark")
        self.name, self.fullname = item.name, item.nodeid
        self.param: str | None = callspec.id or None
        self.params: Mapping[str, object] | None = callspec.params or None
        self.group: object = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[str, object] = {}
        self.stats: Stats | None = None

    def __call__(self, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        return self.pedantic(fn, args, kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        setup: Callable[..., object] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """The counts are not used: timing goes on until the verdict is settled."""
        from ...checks.benchmark import BENCHMARK, BenchmarkRunner, benchmark_assertion
        from ..hosts import ItemHost, host_outside_tests

        item, plan, host = self._item, plan_of(self._item), ItemHost(self._item)
        options = host.options_for(BENCHMARK, {})
        # pytest-codspeed gives setup the target's arguments, and pytest-benchmark gives it none.
        if setup and (self._is_codspeeds or _needs_arguments(setup)):
            setup = functools.partial(setup, *args, **(kwargs or {}))
        case = benchmark_assertion(target, (tuple(args), dict(kwargs or {})), options, setup=setup, teardown=teardown)
        plan.uses_fixture = True
        # A check inside the function runs thousands of times, and so is none of this test's own.
        with hosting(lambda: host_outside_tests(item.config)):
            is_timed, is_helper = not plan.settings.timing_off_by, item.config.pluginmanager.has_plugin(HELPER)
            if is_timed and is_helper:
                host.run(case)  # It returns only if a later check is the one that is wanted.
            start = time.perf_counter()
            result = BenchmarkRunner(case).run_once()
            seconds = [time.perf_counter() - start]
            if is_timed and not is_helper:
                host.run(case)
                timing = plan.records[-1]["timing"]
                seconds = [pair[1] for pair in timing["pairs"]] if timing else seconds
        self.stats = Stats(seconds)
        return result

    def weave(self, *_: object, **__: object) -> None:
        raise PerfguardError("benchmark.weave cannot be gated. Call benchmark(fn, ...), or deselect this test.")

    patch = weave

    def describe_checks(self) -> None:
        """Call when the test has ended, as it may set these after its benchmark."""
        named = {str(name): value for name, value in self.extra_info.items()}
        extra_info = json.loads(json.dumps(named, default=str, skipkeys=True), parse_constant=str)
        for record in plan_of(self._item).records:
            if record["check"] == "benchmark":
                record["group"] = None if self.group is None else str(self.group)
                record["extra_info"] = extra_info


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
    if is_loaded("benchmark"):  # pytest-benchmark refuses a fixture of this name and another type.
        from pytest_benchmark.fixture import BenchmarkFixture as Theirs

        kind = type("BenchmarkFixture", (BenchmarkFixture, Theirs), {})
    owns_both = is_loaded("codspeed") and (item.config.getoption("codspeed") or not is_loaded("benchmark"))
    item.stash[_FIXTURE] = kind(item, owns_both or uses_fixture(item, "codspeed_benchmark"))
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
        for name in BENCHMARK_NAMES:
            config.addinivalue_line("markers", f"{name}: the whole test is a benchmark")
        _stand_in_for_missing_plugins(cleanup)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        session.config.pluginmanager.register(_Fixtures())  # Ours come after every plugin's, and so win.
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with contextlib.ExitStack() as undo:
            has_own_checks = uses_fixture(item, "perfguard", *BENCHMARK_NAMES)
            if isinstance(item, pytest.Function) and uses_or_is_marked(item, *BENCHMARK_NAMES) and not has_own_checks:
                _gate_whole_test(item, undo)
            if _FIXTURE in item.stash:
                undo.callback(item.stash[_FIXTURE].describe_checks)
            return (yield)
