"""Tell this package's code from the user's, in tracebacks, profiles and warnings."""

import contextlib
import faulthandler
import inspect
import os
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .redaction import without_secrets

T = TypeVar("T")
_PREFIXES = (os.path.dirname(__file__) + os.sep, "<perfguard")  # noqa: PTH120 (as code objects spell it)


def is_our_file(file: str) -> bool:
    return file.startswith(_PREFIXES)


def nearest_users_frame() -> tuple[types.FrameType | None, int]:
    """The frame that called into this package, and its ``stacklevel`` as seen from our caller."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and is_our_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return frame, level


def watched_call(call: Callable[[], object]) -> object:
    """Its frame marks where the user's code begins."""
    return call()


def frames_of_the_call() -> Iterator[types.FrameType]:
    """From the innermost outwards, those that are not ours and run inside ``watched_call``."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not watched_call.__code__:
        if not is_our_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def source_line(frames: Iterable[types.FrameType], libraries: tuple[str, ...]) -> str | None:
    """``file:line`` of the first frame that is outside these packages."""
    for frame in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in libraries and package not in ("contextlib", "functools"):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"  # noqa: PTH119
    return None


def named_in_a_crash(name: str, work: Callable[[], T]) -> T:
    """Run ``work`` in a frame with this name. If it crashes the process, Python's last traceback then shows it."""

    def frame() -> T:
        __tracebackhide__ = True
        return work()

    frame.__code__ = frame.__code__.replace(co_name=without_secrets(name))
    with contextlib.ExitStack() as stack:
        if not faulthandler.is_enabled():  # pytest has enabled it, and a script may not have.
            with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):  # stderr may be no real file.
                faulthandler.enable()
                stack.callback(faulthandler.disable)
        return frame()
