"""One side of a check: its own inputs, its output, and blocks of timed calls."""

import contextlib
import gc
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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
from ..findings import Attachment, Fault, Finding, SideName
from ..options import Options
from ..timing.blocks import Block
from ..timing.stopwatch import make_loop, time_work
from ..wording import error_line
from .awaiting import Awaiter
from .inputs import Inputs

_FRESH_BYTES = 2**18  # fresh inputs are made a few at a time, so that they are still in the cache
_MOST_FRESH = 256


@dataclass(frozen=True)
class Raised(Finding):
    """An exception from the user's code."""

    side: SideName
    error: Exception

    @property
    def fault(self) -> Fault:
        return "error"


@dataclass(frozen=True)
class NarrowedInput(Finding):
    """A library computed with less precision than an input has."""

    side: SideName
    advice: str  # the library's own


@dataclass(frozen=True)
class ExportedModel(Finding):
    role: str
    data: bytes

    @property
    def attachment(self) -> Attachment:
        return Attachment(f"the {self.role}'s ONNX export", f"models/{self.role}-export.onnx", self.data)


class Recompiling(NamedTuple):
    """A side kept compiling while it was timed."""

    side: SideName
    times: int
    last: Compilation


class SideRaisedError(Exception):
    """Carries a user's exception out of a check."""

    def __init__(self, side: SideName, error: Exception) -> None:
        super().__init__(f"the {side.label} raised {error_line(error)}")
        self.side, self.error = side, error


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

    name: SideName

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
        self.runner = runner_for(target, role)
        self.name = SideName(role, self.runner.backend_name)
        self.narrowed: NarrowedInput | None = None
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
            add_note(error, f"perfguard: this concerns the {self.name.label}")
            raise
        except Exception as error:
            if call and (cause := self.runner.explain(error, call)):
                raise PerfguardError(f"the {self.name.label} cannot take its inputs: {cause}") from error
            add_note(error, f"perfguard: the {self.name.label} raised this")
            raise SideRaisedError(self.name, error) from None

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
                if not self.narrowed and (advice := library.narrowing((call.args, call.kwargs), raw)):
                    self.narrowed = NarrowedInput(self.name, advice)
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
        with watching() as activity:
            block = timer(lambda: loop(jobs, times, wait), counted, self._devices)
        if activity.compilations:
            self._compiled.append(activity.compilations)
        return block

    def recompiling(self) -> Recompiling | None:
        """Once or twice is only warm-up."""
        if len(self._compiled) < 3:
            return None
        return Recompiling(self.name, sum(map(len, self._compiled)), self._compiled[-1][-1])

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
        return Block(
            calls,
            wall=math.fsum(part.wall for part in parts),
            cpu=sum(part.cpu for part in parts),
            workers=sum(part.workers for part in parts),
            only_computed=self.is_local and all(part.only_computed for part in parts),
            preempted=any(part.preempted for part in parts),
        )
