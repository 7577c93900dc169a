"""A test written for pytest-benchmark or pytest-codspeed, which is only ever gated against another revision."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle

from ..backends.runners import Binder, Call, Runner, Setup
from ..errors import PerfguardError
from ..log import logger
from ..options import Options
from ..running.runtime import Runtime
from .check import Assertion, Check, Conclusion
from .track import measure

__tracebackhide__ = True


def _comparable(result: object) -> bytes | None:
    """A result may be a tree of a million objects, which pickle copies and compares far sooner than we could."""
    try:
        return bytes(cloudpickle.dumps(result, protocol=4))
    except Exception:  # a generator, say: such suites may return anything
        logger.debug("a benchmark's result cannot be compared", exc_info=True)
        return None


class BenchmarkRunner(Runner):
    """Calls as those plugins do: again and again on the test's own objects, of which it makes no copy."""

    is_opaque = True

    def __init__(self, assertion: Assertion) -> None:
        super().__init__(assertion.callables["fn"])
        self._args, self._kwargs = assertion.callables["arguments"]
        self._setup, self._teardown = assertion.callables.get("setup"), assertion.callables.get("teardown")
        self._has_arguments = bool(self._args or self._kwargs)

    @contextlib.contextmanager
    def _set_up(self) -> Iterator[None]:
        if self._setup and (made := self._setup()):
            if self._has_arguments:
                raise PerfguardError("setup= returns the arguments, yet args= or kwargs= is given too. Keep one.")
            self._args, self._kwargs = made
        yield
        if self._teardown:
            self._teardown(*self._args, **self._kwargs)

    def call(self) -> Call:
        if self._setup or self._teardown:
            return Call(lambda: self.model(*self._args, **self._kwargs), finish=_comparable, around=self._set_up)
        bound = functools.partial(self.model, *self._args, **self._kwargs) if self._has_arguments else self.model
        return Call(bound, finish=_comparable)

    def open(self, setup: Setup) -> Binder:
        return lambda args, kwargs: self.call()

    def run_once(self) -> Any:
        with self._set_up():
            return self.model(*self._args, **self._kwargs)


def benchmark_assertion(
    fn: Callable[..., object],
    arguments: tuple[tuple[object, ...], Mapping[str, object]],
    options: Options,
    **hooks: Callable[..., object] | None,
) -> Assertion:
    """The arguments are not the case's inputs, because each revision has to build its own."""
    given = {name: hook for name, hook in hooks.items() if hook}
    return Assertion(BENCHMARK.name, {"fn": fn, "arguments": arguments, **given}, (), options)


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    return measure(BENCHMARK, assertion, runtime)


BENCHMARK = Check(
    name="benchmark",
    run=_run,
    purpose="is a benchmark, which must take no longer than at another revision.",
    always_times=True,
    candidate=BenchmarkRunner,
    only_gates=True,
    is_adopted=True,
)
