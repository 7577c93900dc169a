"""Blocks of timed calls of one side."""

import contextlib
import functools
import inspect
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..arrays.libraries import imported_libraries
from ..backends.compilers import watching
from ..backends.dynamo import Compilation
from ..backends.runners import Call, Runner
from ..timing.blocks import Block
from ..timing.garbage import Sweeper
from ..timing.leftovers import Leftovers
from ..timing.stopwatch import make_loop, time_work
from .lazy_arrays import read_unknown_arrays
from .waiting import Awaiter, Devices, Waited, waits_for
from .watching import fingerprints_of

__tracebackhide__ = True

# Fresh inputs are made a few at a time, so that they are still in the cache. A device needs more to fill its queue.
_FRESH_BYTES, _FRESH_DEVICE_BYTES, _MOST_FRESH = 2**18, 2**24, 256
_LONGEST_SET_UP_BLOCK = 0.01  # In seconds. A slow setup= must not keep the other side waiting for its turn.


@dataclass
class CallTraits:
    """What a side's untimed calls have shown about how to call it."""

    awaiter: Awaiter | None = None
    wait: Callable[[Any], object] | None = None  # It is called on each result.
    devices: Devices = field(default_factory=Devices)
    changes_inputs: bool = False

    @property
    def queues_work(self) -> bool:
        """True if work may still be queued when the call returns."""
        return self.devices.ending != "finished" and self.wait is None

    @property
    def is_lazy(self) -> bool:
        return self.wait is read_unknown_arrays

    def call_and_wait(self, call: Call, runner: Runner, is_known: bool) -> Any:
        """Unless the way to wait for it ``is_known``, this finds it out."""
        raw = call.fn(*call.args, **call.kwargs)
        if runner.is_opaque:
            return raw
        if inspect.isawaitable(raw):
            self.awaiter = self.awaiter or Awaiter()
            raw = self.awaiter.run(raw)
        for library in () if is_known else imported_libraries():
            self.wait = self.wait or library.waiter(raw)
        if self.wait:
            self.wait(raw)
        for synchronize in self.devices.waits if is_known else waits_for(runner):
            synchronize()
        return raw

    def is_local(self, runner: Runner) -> bool:
        """True if nothing works for the side while its thread waits for a core."""
        return not (self.wait or runner.on_device)


class Stopped(NamedTuple):
    inputs_are_intact: bool  # If a timed call changed them, the side's next timer gives each call fresh ones.
    compiled: Sequence[Sequence[Compilation]] = ()  # There is one entry for each block that compiled.


class Timer(Waited, Protocol):
    """Times blocks of calls of one side on one case."""

    def time_block(self, calls: int, lead_in: int = 0) -> Block: ...

    def stop(self) -> Stopped: ...


def _portions(runs: int, most: float) -> list[int]:
    step = int(min(runs, most))
    return [min(step, runs - done) for done in range(0, runs, step)]


class TimedCalls:
    """``prepare`` gives the calls of one run. It is asked once, or for every run if they change their inputs.

    With ``rewinds``, each run begins with a module's buffers as they were.
    """

    def __init__(
        self,
        prepare: Callable[[], list[Call]],
        runner: Runner,
        traits: CallTraits,
        leftovers: Leftovers,
        blamed: Callable[[], AbstractContextManager[None]],
        input_bytes: int,
        rewinds: bool = False,
    ) -> None:
        calls = prepare()
        self._prepare, self._runner, self._traits = prepare, runner, traits
        self._leftovers, self._blamed = leftovers, blamed
        self._repeated = None if traits.changes_inputs else calls
        self._before = self._fingerprints()
        room = _FRESH_DEVICE_BYTES if traits.queues_work else _FRESH_BYTES
        self._most_fresh = max(1, min(_MOST_FRESH // len(calls), room // max(1, input_bytes)))
        self._scope, self._sweeper = calls[0].scope, Sweeper()
        self._rewinds = rewinds and self._scope is not contextlib.nullcontext
        self._arity = len(calls[0].args) if all(len(call.args) == len(calls[0].args) for call in calls) else None
        self._make_loop = functools.partial(
            make_loop,
            arity=self._arity,
            has_kwargs=any(call.kwargs for call in calls),
            awaits=traits.awaiter is not None,
            repeats=len(calls) == 1 and not traits.changes_inputs,
        )
        self._compiled: list[list[Compilation]] = []
        self.wait_every(math.inf)

    def most_queued(self) -> float:
        if not self._traits.queues_work or self._traits.devices.ending == "unknown" or self._is_set_up_each_time:
            return 1
        return math.inf if self._repeated else self._most_fresh

    def wait_every(self, runs: float) -> None:
        traits = self._traits
        self._wait, self._most_at_once = traits.wait, math.inf
        if traits.queues_work and runs == 1:
            self._wait = lambda _: [wait() for wait in traits.devices.waits]
        elif traits.queues_work:
            self._most_at_once = runs
        self._loop = self._make_loop(waits=self._wait is not None)

    @property
    def _is_set_up_each_time(self) -> bool:
        return self._repeated is not None and self._repeated[0].around is not contextlib.nullcontext

    def _fingerprints(self) -> object:
        return [fingerprints_of(call) for call in self._repeated or ()]

    def stop(self) -> Stopped:
        self._runner.verify()
        are_intact = self._fingerprints() == self._before
        self._traits.changes_inputs |= not are_intact
        return Stopped(are_intact, self._compiled)

    def _time(self, calls: Sequence[Call], times: int, runs: int, lead_in: int = 0) -> Block:
        traits, jobs = self._traits, [(call.fn, *call.args, dict(call.kwargs)) for call in calls]
        work = functools.partial(self._loop, jobs, times, self._wait)
        self._leftovers.before_calls()
        with watching() as activity:
            if traits.awaiter:
                block = traits.awaiter.time(work, runs, traits.devices.waits)
            else:
                before = functools.partial(self._loop, jobs, lead_in, self._wait) if lead_in else None
                block = time_work(work, runs, traits.devices.waits, before)._replace(lead_in_calls=lead_in)
            block = self._leftovers.after_calls(block)
        if activity.compilations:
            self._compiled.append(activity.compilations)
        return block

    def _time_fresh_runs(self, runs: int) -> Block:
        return self._time([call for _ in range(runs) for call in self._prepare()], 1, runs)

    def _time_in_own_scope(self) -> Block:
        calls = self._repeated or self._prepare()
        with self._scope():
            return self._time(calls, 1, 1)

    def _time_one_by_one(self, call: Call, most: int) -> list[Block]:
        deadline = time.perf_counter() + _LONGEST_SET_UP_BLOCK
        parts: list[Block] = []
        while not parts or (len(parts) < most and time.perf_counter() < deadline):
            with call.around():
                parts.append(self._time([call], 1, 1))
        return parts

    def time_block(self, calls: int, lead_in: int = 0) -> Block:
        """Calls that need fresh inputs get no lead-in, and neither do those whose leftovers could not be told apart."""
        runs, is_local = calls, self._traits.is_local(self._runner)
        with self._blamed(), self._scope():
            if self._repeated and self._is_set_up_each_time:
                parts = self._time_one_by_one(self._repeated[0], runs)
                runs = len(parts)
            elif self._rewinds:
                parts = [self._time_in_own_scope() for _ in range(runs)]
            elif self._repeated:
                first, *rest = _portions(runs, self._most_at_once)
                parts = [self._time(self._repeated, first, first, 0 if self._leftovers.is_looking else lead_in)]
                parts += [self._time(self._repeated, each, each) for each in rest]
            else:
                most = min(self._most_fresh, self._most_at_once)
                parts = [self._time_fresh_runs(each) for each in _portions(runs, most)]
        self._sweeper.sweep()
        return Block(
            runs,
            wall=math.fsum(part.wall for part in parts),
            cpu=sum(part.cpu for part in parts),
            workers=sum(part.workers for part in parts),
            only_computed=is_local and all(part.only_computed for part in parts),
            preempted=any(part.preempted for part in parts),
            queued=sum(part.queued for part in parts) if is_local else 0.0,
            lead_in_calls=parts[0].lead_in_calls,
            lead_in_seconds=parts[0].lead_in_seconds,
        )
