"""From a conclusion to its bundle, and on to what the caller sees: a result, warnings or an exception."""

import warnings
from collections.abc import Callable
from typing import NoReturn

from ..bundle.file_names import Origin
from ..checks.check import Conclusion
from ..comparison.limits import TimedFinding
from ..errors import PerfguardFailure, PerfguardWarning, add_note
from ..findings import Raised
from ..log import logger
from ..own_code import nearest_users_frame
from ..report.account import Account
from ..report.rendering import indented
from ..results import Result
from .examples import is_searching
from .host import BundlePlace

__tracebackhide__ = True


def finish(conclusion: Conclusion, origin: Origin, place: BundlePlace | None) -> Account:
    """Put the conclusion into words and, if it is a failure and there is a place, write its bundle."""
    account = Account(conclusion)
    if conclusion.fault in (None, "new") or place is None or is_searching():
        return account
    from ..bundle.writer import write_bundle
    from ..report.bundle_text import not_written_line

    try:
        written = write_bundle(account, origin, place.directory, place.room, place.replaces)
    except Exception as error:  # Trouble with a bundle must not hide the failure.
        logger.warning("the bundle was not written", exc_info=True)
        account.bundle_lines = [not_written_line(error, place.moved_by)]
    else:
        account.bundle, account.bundle_lines = written.path, written.notes(place.seen_from)
    return account


def _warn(text: str, has_failed: bool) -> None:
    try:
        warnings.warn(text, PerfguardWarning, stacklevel=nearest_users_frame()[1])
    except PerfguardWarning:
        if not has_failed:  # under -W error, a warning must not take a failure's place
            raise


def deliver(account: Account, skip: Callable[[str], NoReturn]) -> Result:
    """Warn, and then raise, skip or return."""
    conclusion = account.conclusion
    for text in account.warnings:
        _warn(text, has_failed=conclusion.fault is not None)
    if raised := conclusion.find(Raised):
        for line in (*account.error_notes, *account.bundle_lines):
            add_note(raised.error, f"  {line}")
        raise raised.error
    if conclusion.fault:
        raise PerfguardFailure(indented([*account.lines, *account.bundle_lines]), account.result)
    timed = conclusion.find(TimedFinding)
    if timed and not timed.is_decided and timed.paired.policy == "skip":
        skip(f"inconclusive: {' '.join(account.message.split())}")
    return account.result
