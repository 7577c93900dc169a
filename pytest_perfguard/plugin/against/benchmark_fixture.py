"""The ``benchmark`` fixture of pytest-benchmark and pytest-codspeed, as a gate against another revision."""

import functools
import inspect
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest

from ...api.host import hosting
from ...errors import PerfguardError
from ..markers import plan_of
from ..settings import HELPER

__tracebackhide__ = True


class Stats:
    """What tests read from ``benchmark.stats``, in seconds for one call of today's code."""

    def __init__(self, seconds: Sequence[float]) -> None:
        self.stats, self.data, self.rounds, self.iterations = self, list(seconds), len(seconds), 1
        self.min, self.max, self.total = min(seconds), max(seconds), sum(seconds)
        self.mean, self.median = statistics.fmean(seconds), statistics.median(seconds)
        self.stddev, self.ops = statistics.pstdev(seconds), 1 / max(self.mean, 1e-12)
        self.q1, _, self.q3 = statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else [self.min] * 3
        self.iqr = self.q3 - self.q1
        inside = [each for each in seconds if self.q1 - 1.5 * self.iqr <= each <= self.q3 + 1.5 * self.iqr]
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
        callspec, marker = getattr(item, "callspec", None), item.get_closest_marker("benchmark")
        self.name, self.fullname = item.name, item.nodeid
        self.param: str | None = callspec.id if callspec else None
        self.params: Mapping[str, object] | None = callspec.params if callspec else None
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
