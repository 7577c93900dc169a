"""One side of a check. It turns a case into a run, or into a timer for blocks of calls."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..arrays.cases import Case, Several, SharedBuffers, arguments_of, cases_in
from ..arrays.changes import Change, Place
from ..arrays.copies import copy_inputs, snapshot
from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..arrays.overlaps import are_parts_of
from ..arrays.parts import has_only_float64, is_model, objects_in
from ..arrays.randomness import RandomState, are_same_state, random_state
from ..arrays.runs import OutputMemory, Run
from ..arrays.to_numpy import kinds_of_arrays, refuse_lazy, size_of
from ..backends.adapted import Adapted
from ..backends.runners import Binder, Call, Setup
from ..backends.sides import runner_for
from ..backends.state import limit_new_libraries, limit_threads
from ..errors import PerfguardError
from ..findings import Doubt, Finding, Note, SideName
from ..options import Options
from ..timing.blocks import Block
from ..timing.leftovers import Leftovers
from ..timing.quiet import undisturbed
from ..timing.starving import Load, own_load
from .blame import blamed
from .broken_device import keeping_inputs
from .compiling import Compiling
from .differentiating import Differentiation, GradientPlan, Item
from .lazy_arrays import defers_its_work, read_unknown_arrays, unknown_arrays
from .timed_calls import CallTraits, TimedCalls, Timer
from .unwritten import memory_filled, to_our_filling
from .waiting import devices_of
from .watching import Aftermath, ForwardPass, SharedArguments, Watched, fingerprints_of, with_changes

__tracebackhide__ = True


class Side:
    """``spread`` turns a case into those of several calls, and the output is then the list of theirs.

    A side that ``will_be_timed`` watches for work left to threads and children from its very first call. Each run
    begins in the global random state ``random_start``, if there is one.
    """

    def __init__(
        self,
        role: str,
        target: object,
        options: Options,
        spread: Callable[[Case], Iterator[Case]] | None = None,
        gradients: GradientPlan | None = None,
        will_be_timed: bool = False,
        random_start: RandomState | None = None,
    ) -> None:
        self.random_start = random_start
        self._first_random_end: RandomState | None = None
        self.runner = runner_for(target, role)
        self.name = SideName(role, self.runner.backend_name)
        self._blamed = functools.partial(blamed, self.name, self.runner)
        self.adapter = target if isinstance(target, Adapted) else None
        self._makes_own_arguments = bool(self.adapter and "before" in self.adapter.conversions)
        if self._makes_own_arguments and options.grad:
            raise PerfguardError(
                f"grad=True cannot follow the inputs through the before= of the {self.name.label}. Convert them "
                "inside the side itself."
            )
        self.is_loop = spread is not None
        self.buffers: dict[str, Any] = {}  # Each run of a module begins with these in its buffers.
        self.setup = Setup(options.threads, options.transfers, self.buffers)
        self._options, self._spread, self._gradients = options, spread, gradients
        self.differentiation = Differentiation(self.runner, gradients or GradientPlan()) if options.grad else None
        self._bind: Binder | None = None
        self._traits, self._compiling = CallTraits(), Compiling(self.name)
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
        if runner is None:
            return None
        adapter = self.adapter if target is None else target
        wide = adapter.around(runner) if isinstance(adapter, Adapted) else runner
        side = Side(name, wide, self._options, spread, self._gradients)
        side.start_from(self.random_start, self.buffers)
        return side

    def start_from(self, random: RandomState | None, buffers: Mapping[str, Any]) -> None:
        """Set the state in which each run begins from now on."""
        self.random_start, self._first_random_end, buffers = random, None, dict(buffers)
        self.buffers.clear()
        self.buffers.update(buffers)

    def calls_for(self, case: Case) -> Sequence[Case]:
        """Give the arguments of each call, as the runner gets them."""
        cases = list(self._spread(case) if self._spread else cases_in(case))
        with self._blamed():
            return [self.adapter.case_for(copy_inputs(each)) for each in cases] if self.adapter else cases

    def close(self) -> None:
        if self._traits.awaiter:
            self._traits.awaiter.close()

    @property
    def is_asynchronous(self) -> bool:
        """Whether each result has to be waited for, as jax's do."""
        return self._traits.wait is not None and not self._traits.is_lazy

    @property
    def has_drawn(self) -> bool:
        """Whether its first run drew from the global random state."""
        return not are_same_state(self.random_start, self._first_random_end)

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
        yield from filter(None, [self._narrowed, *self._compiling.findings()])
        if self.adapter and self.adapter.conversions:
            where = "inside the clock, as grad=True needs" if self._options.grad else "outside the clock"
            names = " and ".join(f"{name}=" for name in self.adapter.conversions)
            yield Note(f"the {self.name.role} is adapted: its {names} ran {where}")
        if self._traits.is_lazy:
            yield Note(f"the {self.name.role} returns a lazy array, so reading it with numpy was timed too")
        elif self._leftovers and self._leftovers.is_habitual:
            yield Note(
                f"the {self.name.role} leaves work to threads or processes after it returns, which was timed too"
            )

    def _calls_on(self, own: Case, forward: ForwardPass | None = None) -> Iterator[Call]:
        """A loop's calls are made ready one by one, since keeping thousands would set off a full garbage collection."""
        if self._bind is None:
            bind = self.runner.open(self.setup)
            self._bind = self.adapter.binder(bind, self._options.grad) if self.adapter else bind
        ready = itertools.starmap(self._bind, self._spread(own) if self._spread else cases_in(own))
        if self._spread and self.differentiation is None:
            return ready
        calls = list(ready)
        if self.differentiation is not None:
            items = (Item(number, len(calls)) if self.is_loop else None for number in range(len(calls)))
            calls = list(map(self.differentiation.of, map(forward.within, calls) if forward else calls, items))
        return iter(calls)

    def _prepare(self, case: Case, shared: SharedBuffers | None = None) -> list[Call]:
        return list(self._calls_on(shared.copy_of(case) if shared else copy_inputs(case)))

    def _call_and_wait(self, call: Call) -> Any:
        return self._traits.call_and_wait(call, self.runner, self._is_known)

    @contextlib.contextmanager
    def ready(self, case: Case) -> Iterator[Callable[[], object]]:
        """One run on a copy of ``inputs``, with nothing left in it but the calls and the waiting."""
        with self._blamed():
            calls = self._prepare(case)
        results: list[Any] = []

        def run() -> None:
            for call in calls:
                if not self.is_loop:  # One case's output must not count as the next one's memory.
                    results.clear()
                results.append(self._call_and_wait(call))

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
        with self._blamed(call):
            start = time.perf_counter()
            raw = self._call_and_wait(call)
            seconds = time.perf_counter() - start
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

    def _run_next(self, pending: list[Call], forward: ForwardPass, keep: bool, is_first: bool) -> Watched:
        """Make the last of the pending calls."""
        call = pending.pop()
        before, models = fingerprints_of(call), list(filter(is_model, objects_in(call.args, call.kwargs)))
        with self._blamed(), call.scope() as read_buffers, call.around(), contextlib.ExitStack() as stack:
            for library in imported_libraries() if models else ():
                stack.enter_context(library.refusing_stray_steps(models))
            forward.read_buffers = read_buffers if keep and is_first else None
            forward.begin()
            if self.is_loop:  # The other items draw what comes next.
                forward.random_start = None
            raw, seconds = self._call_and_learn(call, is_first)
            if not self.differentiation:
                forward.end(is_whole_call=True)
            kinds = set[str]()
            if "array" in self._options.strict and not self.runner.is_opaque:
                kinds = kinds_of_arrays(call.select(raw[0] if self.differentiation else raw))
            output, received, forward.received = call.finish(raw), forward.received, None
            is_traced = self.differentiation and self.differentiation.traces
            after = Aftermath.of(call, None if is_traced else received, before, raw)
            if after and not self._options.has_own_judge:
                output = after.without_models(output)
            if output is None:
                return Watched(Run(None, seconds, array_kinds=frozenset(kinds)), after, call)
            del call, raw, received, models  # The inputs go before the output is copied, unless they have changed.
            for leaf in () if keep else leaves(output):
                refuse_lazy(leaf)
            memory = OutputMemory(None if pending else output)
            # The copy is made now, since the next call may write to the same buffer.
            output = snapshot(output) if keep else None
            return Watched(Run(output, seconds, array_kinds=frozenset(kinds), memory=memory), after, None)

    def _run_rest(self, call: Call, later: Iterator[Call], whole: Case, keep: bool) -> Watched:
        """Make a loop's other calls with little between them. They can change only ``whole``, which is watched once."""
        outputs, raw, watched, calls = [], None, Call(call.fn, *whole), itertools.chain([call], later)
        before, start = fingerprints_of(watched), time.perf_counter()
        waits = self._traits.awaiter or self._traits.wait or self._traits.devices.waits
        with self._blamed(call), call.scope():
            for call in calls:
                raw = self._call_and_wait(call) if waits else call.fn(*call.args, **call.kwargs)
                outputs.append(snapshot(call.finish(raw)) if keep else None)
        run = Run(outputs, time.perf_counter() - start, memory=OutputMemory(call.finish(raw)))
        after = Aftermath.of(watched, None, before, raw)
        return Watched(run, after and after._replace(case=Case(call.args, call.kwargs)), None)

    def _finish_loop(
        self, first: Watched, later: Iterator[Call], forward: ForwardPass, whole: Case, keep: bool
    ) -> tuple[list[Watched], list[Any]]:
        """Give what was watched, and each item's output. A loop's buffers are not compared."""
        does_more = any([first.after, first.silent_call, self.differentiation, self.adapter, *forward.buffers.values()])
        forward.buffers = {}
        with self._blamed():
            second = next(later, None)
            if second and not does_more and are_parts_of((second.args, second.kwargs), whole):
                rest = self._run_rest(second, later, whole, keep)
                return [first, rest], [first.run.output, *rest.run.output]
            pending = [second, *later][::-1] if second else []
        items = [first, *(self._run_next(pending, forward, keep, is_first=False) for _ in range(len(pending)))]
        return items, [item.run.output for item in items]

    def run(
        self,
        case: Case,
        keep: bool = True,
        stale_sizes: Mapping[int, int] | None = None,
        random_start: RandomState | None = None,
    ) -> Run:
        """Run once on a copy of the case.

        Free blocks of ``stale_sizes`` may hold the right answer, and are overwritten first. The output for
        several cases is the list of their runs.
        """
        if isinstance(case, Several):
            return self._run_each(case, keep, random_start)
        compiled_before = self._compiling.seconds
        with self._compiling.without_fallback(), keeping_inputs(case):
            run = self._run_one(case, keep, stale_sizes, random_start)
        # Later steps go by these seconds to tell what another run would cost.
        return run._replace(seconds=max(run.seconds - self._compiling.seconds + compiled_before, 0.0))

    def _run_one(
        self, case: Case, keep: bool, stale_sizes: Mapping[int, int] | None, random_start: RandomState | None
    ) -> Run:
        forward = ForwardPass()
        with self._blamed():
            calls = self._calls_on(own := copy_inputs(case), forward)
            pending = [next(calls)] if self.is_loop else list(calls)
        whole, forward.random_start = own if self.is_loop else None, random_start or self.random_start
        shared = SharedArguments(case, own)
        del own
        origins = pending[0].origins
        is_wide = keep and has_only_float64(case if origins is None else Case(pending[0].args, pending[0].kwargs))
        self._is_known = False
        with memory_filled(stale_sizes) as words:
            first = self._run_next(pending, forward, keep, is_first=True)
        to_our_filling(first.run.output, words)
        self._is_known, items, output = True, [first], first.run.output
        if whole:
            items, output = self._finish_loop(first, calls, forward, whole, keep)
        if keep:
            shared.refuse_if_changed()
        limit_new_libraries()
        self.runner.verify()
        # All items of a loop count, since sorting, say, leaves some as they were.
        changed = {argument for item in items if item.after for argument in item.after.changed}
        self._traits.changes_inputs |= any(item.after for item in items)
        if self._leftovers:
            with self._blamed():
                self._leftovers.after_calls(Block(1, items[-1].run.seconds))
        run = Run(
            output,
            sum(item.run.seconds for item in items),
            changed=tuple(filter(changed.__contains__, arguments_of(case))) if changed else (),
            buffers=frozenset(forward.buffers),
            is_given_float64=is_wide and not self.runner.declares_narrow_floats(),
            random_end=self.random_start and random_state(self.random_start),
            array_kinds=first.run.array_kinds,
            memory=items[-1].run.memory,
        )
        self._first_random_end = self._first_random_end or run.random_end
        if keep and changed:
            with self._blamed():
                run = with_changes(run, items, case, whole, self._options.has_own_judge)
        if origins is not None:
            replaced = (argument for argument in arguments_of(case) if argument not in origins.values())
            run = run._replace(unwatched=(*run.unwatched, *replaced))
        buffers: dict[Place, Change] = {(None, name): change for name, change in forward.buffers.items() if change}
        return run._replace(changes={**run.changes, **buffers}) if buffers else run

    def _run_each(self, several: Several, keep: bool, random_start: RandomState | None) -> Run:
        first, runs = (self.random_start, dict(self.buffers)), list[Run]()
        self.random_start = random_start or self.random_start
        try:
            for case in several.args:
                runs.append(self.run(case, keep)._replace(memory=OutputMemory()))
                self.start_from(runs[-1].random_end, {**self.buffers, **runs[-1].new_buffers})
        finally:
            self.start_from(*first)
        return Run(runs, sum(run.seconds for run in runs))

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

    def load(self) -> Load:
        return own_load()

    @contextlib.contextmanager
    def on_one_thread(self) -> Iterator[None]:
        setup, bind = self.setup, self._bind
        self.setup, self._bind = setup._replace(threads=1), None
        try:
            with limit_threads(1):
                yield
        finally:
            self.setup, self._bind = setup, bind

    def timer(self, case: Case, shared: SharedBuffers | None = None) -> Timer:
        self._compiling.refuse_timing()
        self._leftovers = self._leftovers or Leftovers()
        self._leftovers.let_children_rest()
        self.learn_how_to_wait(case)
        may_write = self._traits.changes_inputs or self._makes_own_arguments
        prepare = functools.partial(self._prepare, case, None if may_write else shared)
        is_pass = isinstance(case, Several)
        return TimedCalls(prepare, self.runner, self._traits, self._leftovers, self._blamed, size_of(case), is_pass)
