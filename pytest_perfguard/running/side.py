"""One side of a check: its own inputs, its output, and blocks of timed calls."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ..arrays.cases import Case, SharedBuffers
from ..arrays.copies import copy_inputs, snapshot
from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..arrays.to_numpy import kinds_of_arrays, refuse_lazy, size_of
from ..backends.runners import Call, Setup, Stage
from ..backends.sides import runner_for
from ..errors import PerfguardError, add_note
from ..findings import Finding, SideName
from ..options import Options
from ..timing.blocks import Block
from ..timing.garbage import CollectorWatch, collector_on
from ..timing.leftovers import Leftovers
from ..timing.quiet import undisturbed
from .awaiting import Awaiter
from .differentiating import Differentiation, GradientPlan, Item
from .lazy_arrays import defers_its_work, read_unknown_arrays, unknown_arrays
from .output_memory import OutputMemory
from .side_findings import DeferredWork, NarrowedInput, Recompiling, SideRaisedError
from .timed_calls import CallTraits, TimedCalls, argument_fingerprints, arguments_of
from .unwritten import fill_free_memory
from .waiting import Waited, devices_of, waits_for

__tracebackhide__ = True


class AnySide(Waited, Protocol):
    """A side in this process or in another."""

    name: SideName
    last_call_seconds: float

    def output(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Any: ...

    def start_timing(self, case: Case, shared: SharedBuffers | None = None) -> None: ...

    def time_block(self, calls: int) -> Block: ...

    def stop_timing(self) -> bool: ...


class _Run(NamedTuple):
    output: Any
    changed: set[int]  # the positions of the arguments that the call changed
    call: Call | None  # kept only if it returned nothing, as its arguments are then its output


class Side:
    """``spread`` turns the inputs into those of several calls; the output is then the list of theirs."""

    def __init__(
        self,
        role: str,
        target: Any,
        options: Options,
        spread: Callable[[Case], Sequence[Case]] | None = None,
        gradients: GradientPlan | None = None,
    ) -> None:
        self.runner = runner_for(target, role)
        self.name = SideName(role, self.runner.backend_name)
        self.is_loop = spread is not None
        self.changed: list[int] = []  # the positions of the arguments that the last run changed
        self.output_memory = OutputMemory()  # of the last untimed call
        self.last_call_seconds = 0.0  # of an untimed one
        self.last_run_seconds = 0.0  # of all its calls, without preparing them
        self.recompiling: Recompiling | None = None
        self.setup = Setup(options.threads, options.transfers)
        self._options, self._spread, self._gradients = options, spread, gradients
        self.differentiation = Differentiation(self.runner, gradients or GradientPlan()) if options.grad else None
        self.output_kinds: set[str] = set()  # of the last run, if it is to be strict about them
        self._bind: Callable[..., Call] | None = None
        self._traits = CallTraits()
        self._is_known = False  # how to wait for it; finding that out must not show in a profile
        self._narrowed: NarrowedInput | None = None
        self._has_unknown_arrays = False  # that have not been tried for laziness yet
        self._leftovers: Leftovers | None = None
        self._timed: TimedCalls | None = None

    def widened(self) -> "Side | None":
        """The same side for float64 inputs."""
        runner = self.runner.widened()
        return Side(self.name.role, runner, self._options, self._spread, self._gradients) if runner else None

    def forward_only(self) -> "Side":
        return Side(self.name.role, self.runner, replace(self._options, grad=False), self._spread)

    def calls_for(self, case: Case) -> Sequence[Case]:
        return self._spread(case) if self._spread else [case]

    def stages(self, case: Case) -> Iterator[Stage]:
        return self.runner.stages(self.setup, self.calls_for(case)[0])

    def close(self) -> None:
        self._timed, self.output_memory = None, OutputMemory()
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
        """Whether nothing works for it while its thread waits for a core."""
        return not (self._traits.wait or self.runner.on_device)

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
            yield DeferredWork(self.name, "output")
        elif self._leftovers and self._leftovers.is_habitual:
            yield DeferredWork(self.name, "background")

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

    def _call_and_look(self, call: Call, is_first: bool) -> Any:
        leftovers = self._leftovers if is_first else None
        if leftovers:
            leftovers.before_calls()
        with self._blamed(call), CollectorWatch() as collector:
            start = time.perf_counter()
            raw = self._call_and_wait(call)
            self.last_call_seconds = time.perf_counter() - start
        self._traits.needs_collector |= collector.fruitful_runs >= 2  # one may be for earlier garbage
        if self.runner.is_opaque:
            return raw
        if is_first:
            self._traits.devices = devices_of(self.runner, call, raw)
        if is_first and "array" in self._options.strict:
            self.output_kinds = kinds_of_arrays(call.select(raw[0] if self.differentiation else raw))
        for library in imported_libraries():
            if not self._narrowed and (advice := library.narrowing((call.args, call.kwargs), raw)):
                self._narrowed = NarrowedInput(self.name, advice)
        if is_first and not (self._traits.wait or self.runner.on_device):
            self._has_unknown_arrays = bool(unknown_arrays(raw))
        return raw

    def _run(self, pending: list[Call], keep: bool, is_first: bool) -> _Run:
        """Make the last of the pending calls, and let go of its inputs before its output is copied."""
        call = pending.pop()
        before = argument_fingerprints(call)
        with self._blamed(), call.scope(), call.around():
            output = call.finish(self._call_and_look(call, is_first))
            changed = {position for position, now in enumerate(argument_fingerprints(call)) if now != before[position]}
            if output is None:
                return _Run(None, changed, call)
            del call
            self.output_memory = OutputMemory(output)
            if keep:
                return _Run(snapshot(output), changed, None)  # now, as the next call may write to the same buffer
            for leaf in leaves(output):
                refuse_lazy(leaf)
            return _Run(None, changed, None)

    def output(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Any:
        """Run once on a copy of ``inputs``. The output is a copy too, in host values.

        Free blocks of ``stale_sizes`` may hold the right answer, and are overwritten first.
        """
        with self._blamed():
            pending = self._prepare(case)[::-1]
        if stale_sizes:
            fill_free_memory(stale_sizes)
        self._is_known, self.output_memory = False, OutputMemory()
        start = time.perf_counter()
        runs = [self._run(pending, keep, is_first=number == 0) for number in range(len(pending))]
        self.last_run_seconds = time.perf_counter() - start
        self._is_known = True
        self.runner.verify()
        # Over all items of a loop, since sorting, say, leaves some as they were.
        self.changed = sorted(set().union(*(run.changed for run in runs)))
        self._traits.changes_inputs |= bool(self.changed)
        outputs = [run.output for run in runs]
        if keep and self.changed and all(run.call for run in runs):
            outputs = [self._changed_arguments(run.call) for run in runs if run.call]
        if self._leftovers:
            with self._blamed():
                self._leftovers.after_calls(Block(1, self.last_call_seconds))
        return outputs if self.is_loop else outputs[0]

    def _changed_arguments(self, call: Call) -> Any:
        values = tuple(call.readable(arguments_of(call)[position]) for position in self.changed)
        return snapshot(values[0] if len(values) == 1 else values)

    def expect_timing(self) -> None:
        """Call before ``output``, so that what even the first call sets going is known for this side's."""
        self._leftovers = self._leftovers or Leftovers()
        self._leftovers.let_children_rest()

    def look_for_laziness(self, case: Case) -> None:
        """Call after ``output``. If reading the output is what does the work, that is from now on part of a call."""
        if not self._has_unknown_arrays:
            return
        self._has_unknown_arrays = False

        def prepare() -> Callable[[], Any]:
            call = self._prepare(case)[0]
            return lambda: self._call_and_wait(call)

        with self._blamed(), self._prepare(case)[0].scope():
            if undisturbed(lambda: defers_its_work(prepare)):
                self._traits.wait = read_unknown_arrays

    def start_timing(self, case: Case, shared: SharedBuffers | None = None) -> None:
        """Call after ``output``, which finds out how the callable behaves."""
        self.expect_timing()
        self.look_for_laziness(case)
        prepare = functools.partial(self._prepare, case, None if self._traits.changes_inputs else shared)
        self._timed, self.output_memory = None, OutputMemory()  # they go before the next inputs are made
        self._timed = TimedCalls(prepare, self._traits, size_of(case))

    def most_queued(self) -> float:
        return self._timed.most_queued() if self._timed else 1

    def wait_every(self, runs: float) -> None:
        if self._timed:
            self._timed.wait_every(runs)

    def time_block(self, calls: int) -> Block:
        assert self._timed and self._leftovers
        with self._blamed():
            return self._timed.time_block(calls, self.is_local, self._leftovers)

    def stop_timing(self) -> bool:
        """False if only a later call changed the inputs. From then on, each call gets fresh ones."""
        timed, self._timed = self._timed, None
        if timed is None:  # it was timed against itself
            return True
        self.runner.verify()
        if len(timed.compiled) >= 3:  # once or twice is only warm-up
            self.recompiling = Recompiling(self.name, sum(map(len, timed.compiled)), timed.compiled[-1][-1])
        is_intact = timed.inputs_are_intact()
        self._traits.changes_inputs |= not is_intact
        return is_intact
