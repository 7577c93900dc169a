"""After a failure on memory, find the user's lines that allocate most."""

import contextlib
import sys
import tracemalloc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from ..arrays.cases import Case
from ..arrays.libraries import Span, imported_libraries
from ..arrays.overlaps import span_of
from ..arrays.reach import is_installed
from ..arrays.tracing import Seen, Step
from ..findings import Finding
from ..log import logger
from ..own_code import is_our_file, watched_call
from ..running.runtime import Deadline
from ..running.side import Side

_MOST_LINES, _LEAST_SHARE = 3, 0.05  # Smaller shares of the peak would only lengthen the message.


@dataclass(frozen=True)
class Allocations(Finding):
    lines: tuple[tuple[str, int], ...]  # Each file:line has its bytes, the most first.


class _OutOfTime(BaseException):
    """It is no ``Exception``, so that the user's code does not catch it."""


class _LineTracer:
    """A line counts with the most that it took at once, or with all that it kept if that is more."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline, self._line, self._before = deadline, "", 0
        self._most, self._kept = Counter[str](), Counter[str]()
        self._is_users: dict[str, bool] = {}

    def bytes_by_line(self) -> Counter[str]:
        return self._most | self._kept

    def __call__(self, frame: FrameType, event: str, _: object) -> Any:
        if (file := frame.f_code.co_filename) not in self._is_users:
            self._is_users[file] = not (is_our_file(file) or is_installed(frame.f_code) or file.startswith("<frozen"))
        if not self._is_users[file]:
            return None
        now, peak = tracemalloc.get_traced_memory()
        if self._line:
            self._most[self._line] = max(self._most[self._line], peak - self._before)
            self._kept[self._line] += now - self._before
        if self._deadline.has_passed():
            raise _OutOfTime
        going_on: FrameType | None = frame.f_back if event == "return" else frame
        while going_on and not self._is_users.get(going_on.f_code.co_filename):
            going_on = going_on.f_back
        self._line = f"{Path(going_on.f_code.co_filename).name}:{going_on.f_lineno}" if going_on else ""
        tracemalloc.reset_peak()
        self._before = tracemalloc.get_traced_memory()[0]
        return self


def _in_python(run: Callable[[], object], deadline: Deadline) -> Counter[str]:
    tracer, earlier, was_tracing = _LineTracer(deadline), sys.gettrace(), tracemalloc.is_tracing()
    tracemalloc.start()
    sys.settrace(tracer)
    try:
        run()
    finally:
        sys.settrace(earlier)
        if not was_tracing:
            tracemalloc.stop()
    return tracer.bytes_by_line()


def _in_libraries(run: Callable[[], object], model: object, deadline: Deadline) -> Counter[str]:
    """tracemalloc does not see a framework's arrays. Each line counts with its largest result that is no view."""
    spans: list[tuple[int, int]] = []
    found = Counter[str]()

    def watcher(step: Step) -> Seen:
        if deadline.has_passed():
            raise _OutOfTime
        _, start, end, _ = span_of(step.read()) or Span(None, 0, 0)
        is_view = any(start < spans[at][1] and spans[at][0] < end for at in step.sources)
        if step.place.source and not (step.is_given or is_view):
            found[step.place.source] = max(found[step.place.source], end - start)
        spans.append((start, end))
        return Seen(len(spans) - 1)

    with contextlib.ExitStack() as stack:
        for library in imported_libraries():
            stack.enter_context(library.watching(watcher, model))
        watched_call(run)
    return found


def lines_that_allocate(side: Side, case: Case, peak: int, deadline: Deadline) -> list[Finding]:
    found = Counter[str]()
    try:
        if side.runner.runs_graph or deadline.has_passed():
            return []
        with side.ready(case) as run:
            found += _in_python(run, deadline)
        with side.ready(case) as run:
            found += _in_libraries(run, side.runner.model, deadline)
    except _OutOfTime:
        logger.debug("the search for allocations ran out of time", exc_info=True)
    except Exception:
        logger.warning("the allocations of the %s could not be traced", side.name.label, exc_info=True)
    lines = tuple(each for each in found.most_common(_MOST_LINES) if each[1] >= _LEAST_SHARE * peak)
    return [Allocations(lines)] if lines else []
