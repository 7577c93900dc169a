"""A whole conclusion in words and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..checks.catalog import CHECKS
from ..checks.check import Conclusion
from ..comparison.limits import TimedFinding
from ..redaction import Secrets
from ..results import Result, labelled, with_hints
from . import findings as _renderings  # noqa: F401 (registers them)
from .records import OWN_WORDS, ResultRecord
from .rendering import Rendering, indented, limit_text, render


@dataclass(frozen=True)
class Account:
    lines: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    record: ResultRecord
    result: Result
    error_notes: tuple[str, ...]

    @property
    def message(self) -> str:
        return indented(self.lines)


def _result(conclusion: Conclusion, renderings: Sequence[Rendering]) -> Result:
    result = Result(conclusion.verdict)
    for rendering in renderings:
        result = replace(result, **rendering.result)
        if rendering.hints and result.diff is not None:
            result = replace(result, diff=with_hints(result.diff, rendering.hints))
    return result


def account_of(conclusion: Conclusion) -> Account:
    renderings = [render(finding) for finding in conclusion.findings]
    lines: list[str] = []
    for finding, rendering in zip(conclusion.findings, renderings, strict=True):
        if conclusion.fault and isinstance(finding, TimedFinding) and not finding.fault:
            continue  # The message is about the failure, and a limit on speed that held is no part of it.
        lines += [*rendering.lines, *(labelled("hint", hint) for hint in rendering.hints)]
    circumstance = "".join(rendering.circumstance for rendering in renderings)
    if circumstance:
        lines[0] += f" {circumstance}"
    notes = tuple(text for rendering in renderings for text in rendering.notes)
    if conclusion.fault:
        lines += [labelled("note", note) for note in notes]
    warnings = [text for rendering in renderings for text in rendering.warnings]
    if CHECKS[conclusion.assertion.check].is_adopted:  # most such suites turn warnings into errors
        notes, warnings = (*notes, *(text.splitlines()[-1].strip() for text in warnings)), []  # the advice comes last
    record: ResultRecord = {
        "verdict": conclusion.verdict,
        "kind": conclusion.fault or "pass",
        "message": indented(lines),
        "warnings": warnings,
        "sides": [side.label for side in conclusion.sides],
        "roles": [side.role for side in conclusion.sides],
        "backends": list(conclusion.backends),
        "limit": ", ".join(map(limit_text, conclusion.limits)),
        "found": ", ".join(text for rendering in renderings for text in rendering.measured),
        "max_abs": None,
        "error": None,
        "new": None,
        "memory": None,
        "exponent": None,
        "by_size": None,
        "compiles": None,
        "cold_pass": None,
        "ranking": None,
        "timing": None,
        "error_ratio": None,
        "excused": 0,
        "layer": None,
        "varied": None,
        "process_speedups": None,
        "imported": None,
        "left_out": None,
        "together": False,
    }
    for rendering in renderings:
        record = {**record, **rendering.figures}
    secrets = Secrets()
    return Account(
        lines=tuple(map(secrets.hide, lines)),
        warnings=tuple(map(secrets.hide, warnings)),
        notes=tuple(map(secrets.hide, notes)),
        record=secrets.hide_in(record, keeping=OWN_WORDS),
        result=_result(conclusion, renderings),
        error_notes=tuple(secrets.hide(text) for rendering in renderings for text in rendering.error_notes),
    )
