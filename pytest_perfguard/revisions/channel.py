"""In the helper: the line to the run that started it, on what were its standard input and output."""

import os
import pickle
import shutil
from collections.abc import Iterator
from typing import Any, NoReturn

from .messages import ReplyKind


class Channel:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # whatever the tests print goes to the log

    def _leave_no_trace(self) -> NoReturn:
        """The parent was killed, and cannot clean up."""
        shutil.rmtree(self._workspace, ignore_errors=True)
        os._exit(1)

    def reply(self, kind: ReplyKind, value: object = None) -> None:
        try:
            self._replies.write(pickle.dumps((kind, value), protocol=4))
            self._replies.flush()
        except OSError:
            self._leave_no_trace()

    def requests_until(self, last_command: str) -> Iterator[tuple[str, list[Any]]]:
        while True:
            try:
                command, *arguments = pickle.load(self._requests)
            except EOFError:
                self._leave_no_trace()
            if command == last_command:
                return
            yield command, arguments
