"""The tracebacks of users' callables."""

import traceback
from pathlib import Path


def user_traceback(error: BaseException) -> str:
    """The traceback without this package's frames."""
    ours = (str(Path(__file__).parents[1]), "<perfguard")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(["Traceback (most recent call last):\n", *lines])
