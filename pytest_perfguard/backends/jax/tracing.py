"""Show each primitive of jax code as it runs, with ``jit`` off. All use of jax's ``Trace`` classes is here.

Nothing is traced abstractly, so the code may branch on values and convert them to numpy, and no tracer can leak.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.extend
import numpy as np

from ...arrays.tracing import Place, Step, Watcher
from ...own_code import frames_of_the_call, source_line

_CORE = jax.extend.core if hasattr(jax.extend.core, "set_current_trace") else jax.core  # The function moved in jax 0.8.


def _is_plain(value: Any) -> bool:
    return bool(getattr(value, "size", 0)) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


class _Steps:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._numbers: dict[int, tuple[weakref.ref[Any], int]] = {}  # The key is the array's id.

    def _show(self, value: Any, step: Step) -> Any:
        number, replacement = self._watcher(step)
        if replacement is not None:
            value = jax.numpy.asarray(replacement, value.dtype)
        with contextlib.suppress(TypeError):  # A literal cannot be tracked, so its next reader sees a new input.
            self._numbers[id(value)] = weakref.ref(value), number
        return value, number

    def source(self, value: Any, place: Place) -> int | None:
        reference, number = self._numbers.get(id(value), (lambda: None, None))
        if reference() is value:
            return number
        if not _is_plain(value) or value.size == 1:
            return None
        given: int = self._show(value, Step(place, (), functools.partial(np.asarray, value), is_given=True))[1]
        return given

    def computed(self, value: Any, place: Place, sources: Sequence[int]) -> Any:
        step = Step(place, sources, functools.partial(np.asarray, value))
        return self._show(value, step)[0] if _is_plain(value) else value


def _watching_trace(evaluating: Any, steps: _Steps) -> Any:
    class Watching(type(evaluating)):  # type: ignore[misc]
        def process_primitive(self, primitive: Any, args: Sequence[Any], params: Mapping[str, Any], /) -> Any:
            place = Place(primitive.name, source=source_line(frames_of_the_call(), ("jax", "array_api_compat")))
            with _CORE.set_current_trace(evaluating):
                sources = [number for value in args if (number := steps.source(value, place)) is not None]
                result = evaluating.process_primitive(primitive, args, params)
                if primitive.multiple_results:
                    return [steps.computed(value, place, sources) for value in result]
                return steps.computed(result, place, sources)

    def stepping_into(name: str) -> Any:
        def process(self: Any, *args: Any, **kwargs: Any) -> Any:
            with _CORE.set_current_trace(self):
                return getattr(evaluating, name)(*args, **kwargs)

        return process

    for name in ("process_call", "process_custom_jvp_call", "process_custom_vjp_call"):
        setattr(Watching, name, stepping_into(name))
    return Watching()


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    with _CORE.take_current_trace() as evaluating:
        trace = _watching_trace(evaluating, _Steps(watcher))
    with jax.disable_jit(), _CORE.set_current_trace(trace):
        yield
