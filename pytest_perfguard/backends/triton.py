"""Triton's kernels: how they are launched and stored. This imports no Triton, which a replay must first set up."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

from ..arrays.libraries import Library

# This gets a kernel's name, its arguments, and a function that launches it.
OnLaunch = Callable[[str, Sequence[Any], Callable[[], object]], object]
_INTERPRET = "TRITON_INTERPRET"
_KERNELS = ("triton.runtime.jit", "JITFunction"), ("triton.runtime.interpreter", "InterpretedFunction")
_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _kernel_classes() -> tuple[type, ...]:
    return tuple(getattr(sys.modules[module], name) for module, name in _KERNELS if module in sys.modules)


@contextlib.contextmanager
def watching_launches(on_launch: OnLaunch) -> Iterator[None]:
    """A kernel writes through pointers, which torch does not see. Triton's own hooks run only before a launch."""

    def watched(launch: Callable[..., object]) -> Callable[..., object]:
        def run(kernel: Any, *args: Any, **kwargs: Any) -> object:
            return on_launch(kernel.fn.__name__, [*args, *kwargs.values()], lambda: launch(kernel, *args, **kwargs))

        return run

    with contextlib.ExitStack() as stack:
        for kind in _kernel_classes():
            stack.enter_context(mock.patch.object(kind, "run", watched(vars(kind)["run"])))
        yield


class TritonLibrary(Library):
    name = "triton"

    def settings(self) -> dict[str, Any]:
        return {"interpret": os.environ[_INTERPRET]} if _INTERPRET in os.environ else {}

    def use_settings(self, settings: Mapping[str, Any]) -> contextlib.AbstractContextManager[object]:
        if not settings:
            return contextlib.nullcontext()
        return mock.patch.dict(os.environ, {_INTERPRET: str(settings["interpret"])})

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """A kernel holds a lock and compiled code, so it is made again from its function."""
        if type(value) not in _kernel_classes():
            return None
        given = getattr(value, "kwargs", vars(value))  # The interpreter keeps the options together.
        options = {name: given[name] for name in _OPTIONS if name in given}
        return functools.partial(sys.modules["triton"].jit, **options), (value.fn,)


LIBRARY = TritonLibrary()
