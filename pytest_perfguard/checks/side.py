"""One side of a check: its own inputs, its output, and blocks of timed calls."""

import contextlib
import gc
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from ..arrays.copies import copy_inputs, snapshot
from ..arrays.fingerprints import fingerprint
from ..arrays.host import refuse_lazy
from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..backends.compilation import Compilation
from ..backends.compilers import watching
from ..backends.runners import Call, Setup
from ..backends.sides import runner_for
from ..errors import PerfguardError, add_note
from ..options import Options
from ..timing.blocks import Block
from ..timing.stopwatch import make_loop, time_work
from .awaiting import Awaiter
from .case import Inputs

_FRESH_BYTES = 2**18  # fresh inputs are made a few at a time, so that they are still in the cache
_MOST_FRESH = 256


class SideRaisedError(Exception):
    """Carries a user's exception out of a check."""

    def __init__(self, label: str, error: Exception) -> None:
        self.label, self.error = label, error


def _arguments(call: Call) -> list[Any]:
    return [*call.args, *call.kwargs.values()]


def _fingerprints(call: Call) -> list[object]:
    return [fingerprint(call.readable(argument)) for argument in _arguments(call)]


def _size(inputs: Inputs) -> int:
    try:
        return sum(int(getattr(leaf, "nbytes", 0)) for leaf in leaves(inputs))
    except (PerfguardError, RuntimeError):  # cyclic or sparse
        return _FRESH_BYTES


class AnySide(Protocol):
    """A side in this process or in another."""

    role: str
    label: str

    def output(self, inputs: Inputs, keep: bool = True) -> Any: ...

    def start_timing(self, inputs: Inputs) -> None: ...

    def time_block(self, calls: int) -> Block: ...

    def timing_was_valid(self) -> bool: ...


class Side:
    """``spread`` turns the inputs into those of several calls; the output is then the list of theirs."""

    def __init__(
        self,
        role: str,
        target: Any,
        options: Options,
        spread: Callable[[Inputs], Sequence[Inputs]] | None = None,
    ) -> None:
        self.role, self.runner = role, runner_for(target, role)
        name = self.runner.backend_name
        self.label = f"{role} ({name})" if name else role
        self.warnings: list[str] = []
        self.changed: list[int] = []  # the positions of the arguments that the last run changed
        self._setup = Setup(options.threads, options.transfers)
        self._spread = spread
        self._bind: Callable[..., Call] | None = None
        self._awaiter: Awaiter | None = None
        self._wait: Callable[[Any], object] | None = None
        self._changes_inputs = False
        self._devices: list[Callable[[], object]] = []
        self._is_known = False  # how to wait for it; finding that out must not show in a profile
        self._compiled: list[list[Compilation]] = []  # by each timed block that compiled

    def close(self) -> None:
        if self._awaiter:
            self._awaiter.close()

    @contextlib.contextmanager
    def _blamed(self, call: Call | None = None) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except PerfguardError as error:
            add_note(error, f"perfguard: this concerns the {self.label}")
            raise
        except Exception as error:
            if call and (cause := self.runner.explain(error, call)):
                raise PerfguardError(f"the {self.label} cannot take its inputs: {cause}") from error
            add_note(error, f"perfguard: the {self.label} raised this")
            raise SideRaisedError(self.label, error) from None

    def _prepare(self, inputs: Inputs) -> list[Call]:
        __tracebackhide__ = True
        self._bind = self._bind or self.runner.open(self._setup)
        own = copy_inputs(inputs)
        return [self._bind(*each) for each in (self._spread(own) if self._spread else [own])]

    def _call_and_wait(self, call: Call) -> Any:
        __tracebackhide__ = True
        raw = call.fn(*call.args, **call.kwargs)
        if inspect.isawaitable(raw):
            self._awaiter = self._awaiter or Awaiter()
            raw = self._awaiter.run(raw)
        if not self._is_known:
            for library in imported_libraries():
                self._wait = self._wait or library.waiter(raw)
            self._devices = self._synchronizers()
        if self._wait:
            self._wait(raw)
        for synchronize in self._devices:
            synchronize()
        return raw

    @property
    def is_asynchronous(self) -> bool:
        """Whether each result has to be waited for, as jax's do."""
        return self._wait is not None

    @property
    def is_local(self) -> bool:
        """Whether nothing works for it while its thread waits for a core."""
        return not (self.is_asynchronous or self.runner.on_device)

    @contextlib.contextmanager
    def ready(self, inputs: Inputs) -> Iterator[Callable[[], object]]:
        """One run on a copy of ``inputs``, with nothing left in it but the calls and the waiting."""
        __tracebackhide__ = True
        with self._blamed():
            calls = self._prepare(inputs)
        results: list[Any] = []
        imported_libraries()  # loads our own code for them, which must not count as the first call's
        with self._blamed(calls[0]), calls[0].scope():
            yield lambda: results.extend(map(self._call_and_wait, calls))
            self._is_known = True
            for leaf in leaves(results):
                refuse_lazy(leaf)

    def _run(self, call: Call, keep: bool) -> tuple[Any, set[int]]:
        """The output, and the positions of the arguments that the call changed."""
        __tracebackhide__ = True
        before = _fingerprints(call)
        with self._blamed(call), call.scope():
            raw = self._call_and_wait(call)
            for library in imported_libraries():
                if (warning := library.narrowing((call.args, call.kwargs), raw)) and not self.warnings:
                    self.warnings.append(f"in the {self.label}, {warning}")
            changed = {position for position, now in enumerate(_fingerprints(call)) if now != before[position]}
            output = call.finish(raw)
            if keep:
                return snapshot(output), changed  # now, as the next call may write to the same buffer
            for leaf in leaves(output):
                refuse_lazy(leaf)
            return None, changed

    def output(self, inputs: Inputs, keep: bool = True) -> Any:
        """Run once on a copy of ``inputs``. The output is a copy too, in host values."""
        __tracebackhide__ = True
        with self._blamed():
            calls = self._prepare(inputs)
        self._is_known = False
        runs = [self._run(call, keep) for call in calls]
        self._is_known = True
        self.runner.verify()
        # Over all items of a loop, since sorting, say, leaves some as they were.
        outputs, changed = [output for output, _ in runs], sorted(set().union(*(each for _, each in runs)))
        self._changes_inputs |= bool(changed)
        self.changed = changed
        if keep and changed and all(output is None for output in outputs):
            results = [tuple(call.readable(_arguments(call)[at]) for at in changed) for call in calls]
            outputs = [snapshot(result[0] if len(result) == 1 else result) for result in results]
        return outputs if self._spread else outputs[0]

    def _synchronizers(self) -> list[Callable[[], object]]:
        found = [self.runner.synchronizer(), *(library.synchronizer() for library in imported_libraries())]
        return [each for each in found if each]

    def start_timing(self, inputs: Inputs) -> None:
        """Call after ``output``, which finds out how the callable behaves."""
        self._inputs, self._calls = inputs, self._prepare(inputs)
        self._before = self._fingerprint()
        self._at_once = max(1, min(_MOST_FRESH // len(self._calls), _FRESH_BYTES // max(1, _size(inputs))))
        first = self._calls[0]
        repeats = len(self._calls) == 1 and not self._changes_inputs
        self._loop = make_loop(len(first.args), bool(first.kwargs), bool(self._wait), bool(self._awaiter), repeats)

    def _fingerprint(self) -> object:
        return None if self._changes_inputs else [_fingerprints(call) for call in self._calls]

    def timing_was_valid(self) -> bool:
        """False if only a later call changed the inputs. From then on, each call gets fresh ones."""
        self.runner.verify()
        is_intact = self._fingerprint() == self._before
        self._changes_inputs |= not is_intact
        return is_intact

    def _time(self, calls: Sequence[Call], times: int, counted: int) -> Block:
        __tracebackhide__ = True
        jobs = [(call.fn, *call.args, dict(call.kwargs)) for call in calls]
        loop, wait = self._loop, self._wait
        timer = self._awaiter.time if self._awaiter else time_work
        with watching() as watch:
            block = timer(lambda: loop(jobs, times, wait), counted, self._devices)
        self._compiled += [watch.compilations] if watch.compilations else []
        return block

    def compiling(self) -> str | None:
        """What the side kept compiling while it was timed. Once or twice is only warm-up."""
        if len(self._compiled) < 3:
            return None
        name, reason = self._compiled[-1][-1]
        number = sum(map(len, self._compiled))
        fix = reason or "is a jitted function made anew on each call?"
        return f"the {self.label} compiled {number:,} times while it was timed, last {name}: {fix}"

    def time_block(self, calls: int) -> Block:
        __tracebackhide__ = True
        with self._blamed(), self._calls[0].scope():
            if not self._changes_inputs:
                parts = [self._time(self._calls, calls, calls)]
            else:
                parts = []
                for done in range(0, calls, self._at_once):
                    number = min(self._at_once, calls - done)
                    fresh = [call for _ in range(number) for call in self._prepare(self._inputs)]
                    parts.append(self._time(fresh, 1, number))
        gc.collect(0)  # automatic collection is off, and cycles may hold large arrays
        _, walls, cpus, workers, only_computed, preempted = zip(*parts, strict=True)
        return Block(
            calls, math.fsum(walls), sum(cpus), sum(workers), all(only_computed) and self.is_local, any(preempted)
        )
