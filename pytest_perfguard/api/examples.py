"""Under Hypothesis, one check runs for hundreds of examples. All use of its build context is here."""

import sys
from typing import Any


def _context() -> Any:
    control = sys.modules.get("hypothesis.control")
    return control.current_build_context() if control and control.currently_in_test_context() else None


def in_example() -> bool:
    return _context() is not None


def is_searching() -> bool:
    """A failure now is not the one that the user will see, so it gets neither a diagnosis nor a bundle."""
    context = _context()
    return context is not None and not context.is_final


class Positions:
    """Numbers a test's checks from 1, and the same way in each example."""

    def __init__(self) -> None:
        self.last = self._before_examples = 0
        self._context: object = None

    def next(self) -> int:
        context = _context()
        if self._context is None:
            self._before_examples = self.last
        elif context is not None and context is not self._context:
            self.last = self._before_examples
        self._context = context
        self.last += 1
        return self.last
