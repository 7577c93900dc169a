"""Everything that is kept from one check to the next. It goes when the pytest run ends, or else with the process."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Generic, ParamSpec, TypeVar, cast

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

_clearers: list[Callable[[], None]] = []
_open_lifetimes = 0


def cached(maxsize: int | None = None) -> Callable[[Callable[Parameters, Value]], Callable[Parameters, Value]]:
    """``functools.lru_cache``, emptied with all the others."""

    def decorate(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
        wrapper = functools.lru_cache(maxsize)(function)
        _clearers.append(wrapper.cache_clear)
        return cast(Callable[Parameters, Value], wrapper)

    return decorate


class PerModel(Generic[Value]):
    """What was made from each model. An entry goes when its model changes or is collected."""

    def __init__(self, make_empty: Callable[[], Value]) -> None:
        self._make_empty = make_empty
        self._entries: weakref.WeakKeyDictionary[object, tuple[object, Value]] = weakref.WeakKeyDictionary()
        _clearers.append(self._entries.clear)

    def entry(self, model: object, state: object) -> Value:
        if model not in self._entries or self._entries[model][0] != state:
            self._entries[model] = state, self._make_empty()
        return self._entries[model][1]


@contextlib.contextmanager
def lifetime() -> Iterator[None]:
    """Empty every cache at the end. A pytest run inside another leaves that to the outer one."""
    global _open_lifetimes
    _open_lifetimes += 1
    try:
        yield
    finally:
        _open_lifetimes -= 1
        if not _open_lifetimes:
            for clear in _clearers:
                clear()
