"""Tell this package's code from the user's, in tracebacks, profiles and warnings."""

import inspect
import os
import types

_PREFIXES = (os.path.dirname(__file__) + os.sep, "<perfguard")  # noqa: PTH120 (as code objects spell it)


def is_our_file(file: str) -> bool:
    return file.startswith(_PREFIXES)


def nearest_users_frame() -> tuple[types.FrameType | None, int]:
    """The frame that called into this package, and its ``stacklevel`` as seen from our caller."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and is_our_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return frame, level
