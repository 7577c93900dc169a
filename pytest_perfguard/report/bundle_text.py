"""What is said about a bundle: in the failure message, and in its own report.txt."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..findings import Raised
from ..own_code import is_our_file
from ..redaction import without_secrets
from ..results import labelled
from ..wording import error_line, quoted
from .account import Account
from .records import Omission


class BundleState(NamedTuple):
    omissions: Sequence[Omission]
    needs_trust: bool

    @property
    def can_replay(self) -> bool:
        return not any(omission["needed"] for omission in self.omissions)


def omission_text(omission: Omission) -> str:
    return f"{omission['what']} ({omission['why']})"


def unset_secrets_text(variables: Sequence[str]) -> str:
    return (
        f"the bundle leaves out the secret in {', '.join(variables)}, which is not set here, so a mark stands in for "
        "it. If the check depends on its value, set it and replay with --trust."
    )


def _omission_lines(state: BundleState) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for omission in state.omissions:
        by_reason.setdefault(omission["why"], []).append(omission["what"])
    return [labelled("bundle", f"not captured: {', '.join(what)} ({why})") for why, what in by_reason.items()]


def _command(state: BundleState, quoted_path: str) -> str:
    if not state.can_replay:
        return f"perfguard show {quoted_path}"
    return f"perfguard replay --trust {quoted_path}" if state.needs_trust else f"perfguard replay {quoted_path}"


def bundle_lines(state: BundleState, path: Path, seen_from: Path) -> list[str]:
    """The lines that end a failure's message."""
    shown = path.relative_to(seen_from) if path.is_relative_to(seen_from) else path
    command = labelled("replay" if state.can_replay else "data", _command(state, quoted(str(shown))))
    return [*_omission_lines(state), command]


def not_written_line(error: Exception, moved_by: str) -> str:
    return labelled("bundle", f"not written ({error_line(error)}); {moved_by} moves it")


def how_to_run(state: BundleState) -> list[str]:
    lines = _omission_lines(state)
    if state.can_replay:
        lines += ["In the bundle's folder:", "  pip install -r requirements.txt", "  python repro.py"]
        lines += ["or, with pytest-perfguard installed:", f"  {_command(state, '.')}"]
    return lines


def user_traceback(error: BaseException) -> str:
    """The traceback without this package's frames."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_our_file(frame.filename)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return without_secrets("".join(["Traceback (most recent call last):\n", *lines]))


def failure_text(test: str, account: Account, state: BundleState) -> str:
    raised = account.conclusion.find(Raised)
    frames = user_traceback(raised.error) if raised else ""
    return "\n".join([test, "", account.message, *account.warnings, frames, *how_to_run(state), ""])
