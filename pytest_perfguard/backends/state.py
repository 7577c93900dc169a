"""Global state across libraries: thread counts, settings and devices."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import threadpoolctl

from ..arrays.libraries import imported_libraries, library_named
from ..caches import cached


class _ThreadLimit:
    def __init__(self, threads: int, stack: contextlib.ExitStack) -> None:
        self._threads, self._stack, self._modules = threads, stack, 0

    def apply(self) -> None:
        """A new pool comes with an import."""
        if self._modules == len(sys.modules):
            return
        # torch first: it reads its count from OpenMP, which threadpoolctl changes.
        for library in imported_libraries():
            self._stack.enter_context(library.limit_threads(self._threads))
        self._stack.enter_context(threadpoolctl.threadpool_limits(self._threads))
        self._modules = len(sys.modules)


_limits: list[_ThreadLimit] = []  # These are in force, and the last one counts.


@contextlib.contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threads:
            _limits.append(_ThreadLimit(threads, stack))
            stack.callback(_limits.pop)
            limit_new_libraries()
        yield


def limit_new_libraries() -> None:
    """Extend the limit in force to what has been imported since it began, as by a side's first call."""
    if _limits:
        _limits[-1].apply()


@cached(maxsize=1)
def _thread_pools(modules_imported: int) -> list[threadpoolctl.LibController]:
    """Finding them takes milliseconds, and a new one comes with an import."""
    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def current_settings() -> dict[str, dict[str, Any]]:
    settings = {library.name: library.settings() for library in imported_libraries()}
    settings["threadpools"] = {}
    for pool in _thread_pools(len(sys.modules)):
        settings["threadpools"].setdefault(pool.user_api, pool.num_threads)
    return {name: values for name, values in settings.items() if values}


def settings_reader() -> Callable[[], object]:
    """Reads the settings of what is loaded now, quickly enough to do it often."""
    libraries, pools = imported_libraries(), threadpoolctl.ThreadpoolController().lib_controllers
    return lambda: ([library.settings() for library in libraries], [pool.num_threads for pool in pools])


@contextlib.contextmanager
def use_settings(settings: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """Apply recorded settings to the libraries that are imported."""
    with contextlib.ExitStack() as stack:

        def apply_to_libraries() -> None:
            # Triton reads its settings while it is imported.
            for library in dict.fromkeys([*imported_libraries(), library_named("triton")]):
                stack.enter_context(library.use_settings(settings.get(library.name, {})))

        # torch shares its thread count with OpenMP: it has to be saved before the pools change, and set after.
        apply_to_libraries()
        if pools := dict(settings.get("threadpools", {})):
            stack.enter_context(threadpoolctl.threadpool_limits(pools))
            apply_to_libraries()
        yield


def devices_in_use() -> list[str]:
    return sorted({device for library in imported_libraries() for device in library.devices()})
