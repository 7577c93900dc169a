"""Say which side an exception came from."""

import contextlib
from collections.abc import Iterator

from ..backends.runners import Call, Runner
from ..errors import PerfguardError, add_note
from ..findings import SideName
from ..wording import error_line
from .broken_device import DeviceBrokenError, is_broken

__tracebackhide__ = True


class SideRaisedError(Exception):
    """Carries a user's exception out of a check."""

    def __init__(self, side: SideName, error: Exception) -> None:
        super().__init__(f"the {side.label} raised {error_line(error)}")
        self.side, self.error = side, error


@contextlib.contextmanager
def blamed(side: SideName, runner: Runner, call: Call | None = None) -> Iterator[None]:
    try:
        yield
    except SideRaisedError:
        raise
    except PerfguardError as error:
        note = f"perfguard: this concerns the {side.label}"
        if note not in getattr(error, "__notes__", ()):
            add_note(error, note)
        raise
    except Exception as error:
        has_broken = is_broken(error)
        if not has_broken and call and (cause := runner.explain(error, call)):
            raise PerfguardError(f"the {side.label} cannot take its inputs: {cause}") from error
        add_note(error, f"perfguard: the {side.label} raised this")
        raise (DeviceBrokenError if has_broken else SideRaisedError)(side, error) from None
