"""What the package raises and warns."""

from collections.abc import Iterator
from typing import Any


class PerfguardError(Exception):
    """Misuse. The message gives the cause and the fix."""

    __module__ = "pytest_perfguard"


class PerfguardFailure(AssertionError):
    """A failed check. ``result`` is its :class:`Result`."""

    __module__ = "pytest_perfguard"

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class PerfguardWarning(UserWarning):
    """Doubt about a result."""

    __module__ = "pytest_perfguard"


class UnsupportedModelError(PerfguardError):
    """A backend cannot run this kind of model."""

    def __init__(self, backend: str, message: str) -> None:
        super().__init__(message)
        self.backend = backend


class NestingError(PerfguardError):
    """A value contains itself, or is nested past the limit."""


class NoValuesError(PerfguardError):
    """Both outputs are arrays, but empty or NaN throughout."""


class BundleError(PerfguardError):
    """A bundle cannot be opened or run."""


class NotCapturedError(Exception):
    """One part of a case cannot go into its bundle."""


def add_note(error: BaseException, note: str) -> None:
    """``error.add_note``, which Python 3.10 lacks; pytest prints notes there too."""
    vars(error).setdefault("__notes__", []).append(note)


def with_causes(error: BaseException) -> Iterator[BaseException]:
    """Give the error and those that its traceback shows with it: its causes, and the members of a group."""
    seen: set[int] = set()
    pending = [error]
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            yield each
            cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
            pending += filter(None, [cause, *getattr(each, "exceptions", ())])
