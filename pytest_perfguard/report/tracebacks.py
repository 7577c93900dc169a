"""The tracebacks of users' callables."""

import traceback

from ..own_code import is_our_file
from ..redaction import without_secrets


def user_traceback(error: BaseException) -> str:
    """The traceback without this package's frames."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_our_file(frame.filename)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return without_secrets("".join(["Traceback (most recent call last):\n", *lines]))
