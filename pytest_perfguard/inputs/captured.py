"""``calls_to``: the cases that a module or a function really receives."""

import contextlib
import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..arrays.cases import Case
from ..arrays.copies import copy_inputs
from ..arrays.parts import bytes_in
from ..backends.models import is_torch_module
from ..errors import PerfguardError
from ..wording import brief, count, error_line, size_in_bytes
from . import given

__tracebackhide__ = True

Note = Callable[[tuple[Any, ...], Mapping[str, Any]], None]


class _Captured:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._bytes = 0
        self._copying = set[int]()  # These threads are in our own code, which may call the function that is patched.

    def refuse_if_too_large(self) -> None:
        if self._bytes > given.MOST_KEPT_BYTES:
            raise PerfguardError(
                f"calls_to() keeps the cases in memory, and after {count(len(self.cases), 'call')} they pass the "
                f"limit of {size_in_bytes(given.MOST_KEPT_BYTES)}. Run fewer steps, or a smaller batch."
            )

    def note(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        if (thread := threading.get_ident()) in self._copying:
            return
        self._copying.add(thread)
        try:
            self._bytes += bytes_in(case := Case(args, kwargs))
            self.refuse_if_too_large()
            self.cases.append(copy_inputs(case))
        finally:
            self._copying.discard(thread)


@contextlib.contextmanager
def _hooked(module: Any, note: Note) -> Iterator[None]:
    # The module's other hooks run again in a check, so they must not have changed the arguments yet.
    with module.register_forward_pre_hook(lambda _, *case: note(*case), prepend=True, with_kwargs=True):
        yield


@contextlib.contextmanager
def _patched(name: str, note: Note) -> Iterator[None]:
    from unittest import mock

    path, _, attribute = name.rpartition(".")
    try:
        function = getattr(owner := pkgutil.resolve_name(path), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise PerfguardError(
            f"calls_to() cannot find {name!r} ({error_line(error)}). Give a dotted name, such as 'package.module.f'."
        ) from None
    if not callable(function) or inspect.isclass(function):
        raise PerfguardError(f"calls_to() needs the name of a function, and {name!r} is {brief(function)}.")

    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        note(args, kwargs)
        return function(*args, **kwargs)

    is_unbound = not inspect.isclass(owner) or inspect.isfunction(inspect.getattr_static(owner, attribute))
    with mock.patch.object(owner, attribute, noted if is_unbound else staticmethod(noted)):
        yield


def calls_to(target: Any, run: Callable[[], object]) -> list[Case]:
    """Call ``run()``, and return the cases that ``target`` received meanwhile, as they were then.

    Args:
        target: A torch module or submodule, or a function's dotted name, as ``monkeypatch.setattr`` takes it.
        run: A function of no arguments that makes the calls, such as ``lambda: model.generate(**prompt)``.

    Example:
        >>> import math
        >>> from pytest_perfguard import calls_to
        >>> [each.args for each in calls_to("math.sqrt", lambda: math.sqrt(math.sqrt(16)))]
        [(16,), (4.0,)]
    """
    if not (isinstance(target, str) or is_torch_module(target)):
        raise PerfguardError(
            f"calls_to() takes a torch module or a function's dotted name, such as 'package.module.f', and not "
            f"{brief(target)}."
        )
    if not callable(run):
        raise PerfguardError(f"calls_to() needs a function to run, and got {brief(run)}. Put `lambda:` before it.")
    captured = _Captured()
    with _patched(target, captured.note) if isinstance(target, str) else _hooked(target, captured.note):
        run()
    captured.refuse_if_too_large()  # The user's code may have caught that error.
    if not captured.cases:
        why = (
            "Name it in the module that uses it, if that has imported it with `from`"
            if isinstance(target, str)
            else "A direct call of its forward(), or a copy that was exported, goes unseen"
        )
        label = repr(target) if isinstance(target, str) else f"the {type(target).__name__}"
        raise PerfguardError(f"calls_to() found no case, since {label} was never called. {why}.")
    return captured.cases
