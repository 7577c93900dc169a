"""Run ``async def`` callables from a synchronous check."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from ..timing.blocks import Block
from ..timing.stopwatch import time_work

__tracebackhide__ = True


class Awaiter:
    """One event loop for all calls of a side."""

    def __init__(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._loop, self._thread = asyncio.new_event_loop(), None
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        self._thread = ThreadPoolExecutor(1)  # the test is async itself, and loops do not nest

    def _outside_running_loop(self, fn: Callable[[], Any]) -> Any:
        return self._thread.submit(fn).result() if self._thread else fn()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        return self._outside_running_loop(lambda: self._loop.run_until_complete(awaitable))

    def time(self, start: Callable[[], Awaitable[Any]], calls: int, devices: Sequence[Callable[[], object]]) -> Block:
        block: Block = self._outside_running_loop(
            lambda: time_work(lambda: self._loop.run_until_complete(start()), calls, devices)
        )
        return block

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)  # after Ctrl-C it may still be running
            self._thread.shutdown()
        self._loop.close()
