"""How a replay compares with what its bundle recorded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..checks.check import Conclusion
from ..findings import Raised, SideName
from ..results import diff_lines, difference_text
from .account import Account
from .bundle_text import omission_text, unset_secrets_text, user_traceback
from .records import Environment, Omission
from .rendering import indented

Likeness = Literal["equal", "close", "different", "unknown"]
Ending = Literal["reproduced", "failed otherwise", "passed", "passed without secrets", "another error"]
_LIKENESS_WORDS = {"equal": "equals", "close": "is within tolerance of", "different": "DIFFERS from"}
_UNNAMED_GROUPS = ("packages", "settings", "variables")


class AgainstSaved(NamedTuple):
    """Today's output of a side, against the bundle's."""

    side: SideName
    likeness: Likeness
    max_abs: float | None = None


@dataclass(frozen=True)
class Replayed:
    test: str
    ending: Ending
    conclusion: Conclusion
    outputs: tuple[AgainstSaved, ...]
    environment: Environment
    recorded_environment: Environment
    recorded_message: str
    omissions: Sequence[Omission]
    unset_secrets: Sequence[str]
    ran_code: bool  # False if the replay ran only ONNX models.


def _shown(value: object) -> str:
    if value in (None, []):
        return "none"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _changes(recorded: Mapping[str, object], current: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for name in {**recorded, **current}:
        then, now = recorded.get(name), current.get(name)
        if isinstance(then, Mapping) and isinstance(now, Mapping):
            yield from _changes(then, now, "" if name in _UNNAMED_GROUPS else f"{prefix}{name} ")
        elif then != now and not isinstance(then or now, Mapping):
            yield f"{prefix}{name}: was {_shown(then)}, now {_shown(now)}"


def _against_saved_line(output: AgainstSaved) -> str:
    if output.likeness == "unknown":
        return f"the output of the {output.side.label} could not be compared with a saved one"
    gap = f" (max abs diff {difference_text(output.max_abs)})" if output.max_abs else ""
    return f"the output of the {output.side.label} {_LIKENESS_WORDS[output.likeness]} the saved one{gap}"


def _today_lines(replayed: Replayed) -> Iterator[str]:
    conclusion = replayed.conclusion
    account = Account(conclusion)
    # Without code of the user's, the frames of an unexpected error are all a library's, and the message says enough.
    if (raised := conclusion.find(Raised)) and (replayed.ran_code or replayed.ending != "another error"):
        yield user_traceback(raised.error)
    if account.message:
        yield account.message
    elif account.result.diff is not None:
        reference, candidate = conclusion.sides
        yield indented([f"{candidate.label} matches {reference.label}", *diff_lines(account.result.diff)])
    yield from (f"warning: {warning}" for warning in account.warnings)


def _last_sentence(replayed: Replayed) -> str:
    headline = replayed.recorded_message.partition("\n")[0]
    return {
        "reproduced": "The failure reproduces.",
        "failed otherwise": f"The check fails, but not as recorded: {headline}",
        "passed": "The failure did not reproduce: the check passes here.",
        "passed without secrets": "cannot tell: the check passes here, but without the secrets that it had.",
        "another error": "cannot run: this error is not the recorded failure. A file or a library may be missing.",
    }[replayed.ending]


def what_is_missing(omissions: Sequence[Omission], unset_secrets: Sequence[str]) -> list[str]:
    lines = [f"not captured: {omission_text(each)}" for each in omissions]
    return [*lines, unset_secrets_text(unset_secrets)] if unset_secrets else lines


def replay_text(replayed: Replayed) -> str:
    lines = [replayed.test, "", *_today_lines(replayed), "", *map(_against_saved_line, replayed.outputs)]
    if changes := list(_changes(replayed.recorded_environment, replayed.environment)):
        lines.append(indented(["the environment differs from the recorded one:", *changes]))
    else:
        lines.append("the environment is as recorded")
    if any(output.likeness == "different" for output in replayed.outputs):
        lines.append(
            "if the environment does not explain the other output, the callable depends on something that a bundle "
            "does not hold: a random seed, a variable, a patched module, or its own state before the check"
        )
    lines += what_is_missing(replayed.omissions, replayed.unset_secrets)
    return "\n".join([*lines, "", _last_sentence(replayed)])
