"""Two sides in two processes meet the same conditions."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...running.runtime import Runtime
from ...timing.affinity import choose_core, pinned
from ...timing.blocks import Clock
from .revisions import RemoteSide

__tracebackhide__ = True


class _SharedClock:
    """Threads have to rest in every process that takes part."""

    def __init__(self, clock: Clock, remotes: Sequence[RemoteSide]) -> None:
        self.now, self._rests = clock.now, [clock.rest, *(remote.rest for remote in remotes)]

    def rest(self) -> bool:
        return all(rest() for rest in self._rests)


def shared_runtime(runtime: Runtime, remotes: Sequence[RemoteSide]) -> Runtime:
    return replace(runtime, clock=_SharedClock(runtime.clock, remotes))


@contextlib.contextmanager
def on_one_core(remotes: Sequence[RemoteSide]) -> Iterator[bool]:
    """Whether it could be done. This process joins them, so that no core falls asleep between blocks."""
    cores = set.intersection(*(remote.cores() for remote in remotes))
    if not cores:
        yield False
        return
    core = choose_core(cores)
    with contextlib.ExitStack() as stack:
        for remote in remotes:
            stack.enter_context(remote.pinned(core))
        stack.enter_context(pinned(core))
        yield True
