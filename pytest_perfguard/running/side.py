"""One side of a check. It turns a case into a run, or into a timer for blocks of calls."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from ..arrays.cases import Case, SharedBuffers
from ..arrays.copies import copy_inputs, snapshot
from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..arrays.runs import OutputMemory, Run
from ..arrays.to_numpy import kinds_of_arrays, refuse_lazy, size_of
from ..backends.runners import Call, Setup, Stage
from ..backends.sides import runner_for
from ..errors import PerfguardError, add_note
from ..findings import Doubt, Finding, Note, SideName
from ..options import Options
from ..timing.blocks import Block
from ..timing.garbage import CollectorWatch, collector_on
from ..timing.leftovers import Leftovers
from ..timing.quiet import undisturbed
from ..wording import error_line
from .differentiating import Differentiation, GradientPlan, Item
from .lazy_arrays import defers_its_work, read_unknown_arrays, unknown_arrays
from .timed_calls import CallTraits, TimedCalls, Timer, argument_fingerprints, arguments_of
from .unwritten import fill_free_memory
from .waiting import Awaiter, devices_of, waits_for

__tracebackhide__ = True

_COLLECTIONS_OF_ITS_OWN = 2  # One collection during a call may be for earlier garbage.


class SideRaisedError(Exception):
    """Carries a user's exception out of a check."""

    def __init__(self, side: SideName, error: Exception) -> None:
        super().__init__(f"the {side.label} raised {error_line(error)}")
        self.side, self.error = side, error


class AnySide(Protocol):
    """A side in this process or in another."""

    name: SideName

    def run(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Run: ...

    def timer(self, case: Case, shared: SharedBuffers | None = None) -> Timer: ...


class Side:
    """``spread`` turns a case into those of several calls, and the output is then the list of theirs.

    A side that ``will_be_timed`` watches for work left to threads and children from its very first call.
    """

    def __init__(
        self,
        role: str,
        target: object,
        options: Options,
        spread: Callable[[Case], Sequence[Case]] | None = None,
        gradients: GradientPlan | None = None,
        will_be_timed: bool = False,
    ) -> None:
        self.runner = runner_for(target, role)
        self.name = SideName(role, self.runner.backend_name)
        self.is_loop = spread is not None
        self.setup = Setup(options.threads, options.transfers)
        self._options, self._spread, self._gradients = options, spread, gradients
        self.differentiation = Differentiation(self.runner, gradients or GradientPlan()) if options.grad else None
        self._bind: Callable[..., Call] | None = None
        self._traits = CallTraits()
        self._is_known = False  # True once we know how to wait for it. Finding that out must not show in a profile.
        self._narrowed: Doubt | None = None
        self._has_unknown_arrays = False  # True until they have been tried for laziness.
        self._leftovers = Leftovers() if will_be_timed else None
        if self._leftovers:
            self._leftovers.let_children_rest()

    def widened(self, target: object = None) -> "Side | None":
        """Give the same side for float64 inputs, or one that runs ``target`` on whole cases in its place."""
        name, spread = (self.name.role, self._spread) if target is None else ("truth", None)
        runner = (self.runner if target is None else runner_for(target, name)).widened()
        return Side(name, runner, self._options, spread, self._gradients) if runner else None

    def forward_only(self) -> "Side":
        return Side(self.name.role, self.runner, replace(self._options, grad=False), self._spread)

    def calls_for(self, case: Case) -> Sequence[Case]:
        return self._spread(case) if self._spread else [case]

    def stages(self, case: Case) -> Iterator[Stage]:
        return self.runner.stages(self.setup, self.calls_for(case)[0])

    def close(self) -> None:
        if self._traits.awaiter:
            self._traits.awaiter.close()

    @property
    def _is_lazy(self) -> bool:
        return self._traits.wait is read_unknown_arrays

    @property
    def is_asynchronous(self) -> bool:
        """Whether each result has to be waited for, as jax's do."""
        return self._traits.wait is not None and not self._is_lazy

    @property
    def is_local(self) -> bool:
        return self._traits.is_local(self.runner)

    @property
    def uses_device(self) -> bool:
        return self.runner.on_device or bool(self._traits.devices.waits)

    @property
    def queues_work(self) -> bool:
        return self._traits.queues_work

    def findings(self) -> Iterator[Finding]:
        if self._narrowed:
            yield self._narrowed
        if self._is_lazy:
            yield Note(f"the {self.name.role} returns a lazy array, so reading it with numpy was timed too")
        elif self._leftovers and self._leftovers.is_habitual:
            yield Note(
                f"the {self.name.role} leaves work to threads or processes after it returns, which was timed too"
            )

    @contextlib.contextmanager
    def _blamed(self, call: Call | None = None) -> Iterator[None]:
        try:
            yield
        except SideRaisedError:
            raise
        except PerfguardError as error:
            note = f"perfguard: this concerns the {self.name.label}"
            if note not in getattr(error, "__notes__", ()):
                add_note(error, note)
            raise
        except Exception as error:
            if call and (cause := self.runner.explain(error, call)):
                raise PerfguardError(f"the {self.name.label} cannot take its inputs: {cause}") from error
            add_note(error, f"perfguard: the {self.name.label} raised this")
            raise SideRaisedError(self.name, error) from None

    def _prepare(self, case: Case, shared: SharedBuffers | None = None) -> list[Call]:
        self._bind = self._bind or self.runner.open(self.setup)
        own = copy_inputs(case, shared.copy_of) if shared else copy_inputs(case)
        calls = [self._bind(*each) for each in self.calls_for(own)]
        if self.differentiation is None:
            return calls
        items = (Item(number, len(calls)) if self.is_loop else None for number in range(len(calls)))
        return list(map(self.differentiation.of, calls, items))

    def _call_and_wait(self, call: Call) -> Any:
        traits, raw = self._traits, call.fn(*call.args, **call.kwargs)
        if self.runner.is_opaque:
            return raw
        if inspect.isawaitable(raw):
            traits.awaiter = traits.awaiter or Awaiter()
            raw = traits.awaiter.run(raw)
        if not self._is_known:
            for library in imported_libraries():
                traits.wait = traits.wait or library.waiter(raw)
        if traits.wait:
            traits.wait(raw)
        for synchronize in traits.devices.waits if self._is_known else waits_for(self.runner):
            synchronize()
        return raw

    @contextlib.contextmanager
    def ready(self, case: Case) -> Iterator[Callable[[], object]]:
        """One run on a copy of ``inputs``, with nothing left in it but the calls and the waiting."""
        with self._blamed():
            calls = self._prepare(case)
        results: list[Any] = []

        def run() -> None:
            if self._traits.needs_collector:
                with collector_on():
                    results.extend(map(self._call_and_wait, calls))
            else:
                results.extend(map(self._call_and_wait, calls))

        imported_libraries()  # loads our own code for them, which must not count as the first call's
        with self._blamed(calls[0]), calls[0].scope(), calls[0].around():
            yield run
            if results and not (self._is_known or self.runner.is_opaque):
                self._traits.devices = devices_of(self.runner, calls[0], results[0])
            self._is_known = True
            for leaf in () if self.runner.is_opaque else leaves(results):
                refuse_lazy(leaf)

    def _call_and_learn(self, call: Call, is_first: bool) -> tuple[Any, float]:
        """Give the raw result and its seconds. The first call of a run shows how the side has to be timed."""
        if is_first and self._leftovers:
            self._leftovers.before_calls()
        with self._blamed(call), CollectorWatch() as collector:
            start = time.perf_counter()
            raw = self._call_and_wait(call)
            seconds = time.perf_counter() - start
        self._traits.needs_collector |= collector.fruitful_runs >= _COLLECTIONS_OF_ITS_OWN
        if self.runner.is_opaque:
            return raw, seconds
        for library in imported_libraries():
            if not self._narrowed and (advice := library.narrowing((call.args, call.kwargs), raw)):
                self._narrowed = Doubt(f"in the {self.name.label}, {advice}")
        if is_first:
            self._traits.devices = devices_of(self.runner, call, raw)
            if not (self._traits.wait or self.runner.on_device):
                self._has_unknown_arrays = bool(unknown_arrays(raw))
        return raw, seconds

    def _run_next(self, pending: list[Call], keep: bool, is_first: bool) -> tuple[Run, Call | None]:
        """Make the last of the pending calls. It comes back if it returned nothing, as its arguments then count."""
        call = pending.pop()
        before = argument_fingerprints(call)
        with self._blamed(), call.scope(), call.around():
            raw, seconds = self._call_and_learn(call, is_first)
            kinds = set[str]()
            if "array" in self._options.strict and not self.runner.is_opaque:
                kinds = kinds_of_arrays(call.select(raw[0] if self.differentiation else raw))
            output = call.finish(raw)
            changed = tuple(at for at, now in enumerate(argument_fingerprints(call)) if now != before[at])
            if output is None:
                return Run(None, seconds, changed, frozenset(kinds)), call
            del call, raw  # The inputs go before the output is copied.
            for leaf in () if keep else leaves(output):
                refuse_lazy(leaf)
            memory = OutputMemory(None if pending else output)
            # The copy is made now, since the next call may write to the same buffer.
            return Run(snapshot(output) if keep else None, seconds, changed, frozenset(kinds), memory), None

    def run(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Run:
        """Run once on a copy of the case.

        Free blocks of ``stale_sizes`` may hold the right answer, and are overwritten first.
        """
        with self._blamed():
            pending = self._prepare(case)[::-1]
        if stale_sizes:
            fill_free_memory(stale_sizes)
        self._is_known = False
        runs, silent_calls = zip(*(self._run_next(pending, keep, at == 0) for at in range(len(pending))), strict=True)
        self._is_known = True
        self.runner.verify()
        # All items of a loop count, since sorting, say, leaves some as they were.
        changed = tuple(sorted({position for run in runs for position in run.changed}))
        self._traits.changes_inputs |= bool(changed)
        outputs = [run.output for run in runs]
        if keep and changed and all(silent_calls):
            outputs = [_changed_arguments(call, changed) for call in silent_calls]
        if self._leftovers:
            with self._blamed():
                self._leftovers.after_calls(Block(1, runs[-1].seconds))
        seconds = sum(run.seconds for run in runs)
        return Run(outputs if self.is_loop else outputs[0], seconds, changed, runs[0].array_kinds, runs[-1].memory)

    def learn_how_to_wait(self, case: Case) -> None:
        """If reading the output is what does the work, that is from now on part of a call."""
        if not self._is_known:
            self.run(case, keep=False)
        if not self._has_unknown_arrays:
            return
        self._has_unknown_arrays = False

        def prepare() -> Callable[[], Any]:
            call = self._prepare(case)[0]
            return lambda: self._call_and_wait(call)

        with self._blamed(), self._prepare(case)[0].scope():
            if undisturbed(lambda: defers_its_work(prepare)):
                self._traits.wait = read_unknown_arrays

    def timer(self, case: Case, shared: SharedBuffers | None = None) -> Timer:
        self._leftovers = self._leftovers or Leftovers()
        self._leftovers.let_children_rest()
        self.learn_how_to_wait(case)
        prepare = functools.partial(self._prepare, case, None if self._traits.changes_inputs else shared)
        return TimedCalls(prepare, self.runner, self._traits, self._leftovers, self._blamed, size_of(case))


def _changed_arguments(call: Call, positions: Sequence[int]) -> object:
    values = tuple(call.readable(arguments_of(call)[position]) for position in positions)
    return snapshot(values[0] if len(values) == 1 else values)
