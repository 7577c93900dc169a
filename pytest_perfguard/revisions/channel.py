"""In the helper: the line to the run that started it, on what were its standard input and output."""

import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from .messages import ReplyKind


class Channel:
    def __init__(self) -> None:
        if sys.platform != "win32":
            os.setpgid(0, 0)  # so that whatever this process starts can be ended with it
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # whatever the tests print goes to the log

    def reply(self, kind: ReplyKind, value: object = None) -> None:
        try:
            self._replies.write(pickle.dumps((kind, value), protocol=4))
            self._replies.flush()
        except OSError:  # the run was killed
            os._exit(1)

    def requests_until(self, last_command: str) -> Iterator[tuple[str, list[Any]]]:
        while True:
            try:
                command, *arguments = pickle.load(self._requests)
            except EOFError:
                os._exit(1)
            if command == last_command:
                return
            yield command, arguments
