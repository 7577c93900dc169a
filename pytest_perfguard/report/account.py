"""A whole conclusion in words and figures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

from ..checks.catalog import CHECKS
from ..checks.check import Conclusion
from ..comparison.limits import TimedFinding, limit_named
from ..comparison.outputs import OutputComparison
from ..redaction import Secrets
from ..results import Result, labelled, with_hints
from . import findings as _renderings  # noqa: F401 (registers them)
from .records import OWN_WORDS, Figures, ResultRecord
from .rendering import indented, limit_text, render


class Account:
    """Each part is made when it is first asked for, since a pass outside pytest needs hardly any."""

    def __init__(self, conclusion: Conclusion) -> None:
        self.conclusion = conclusion
        self.bundle: Path | None = None  # This and the next are set once the bundle has been written.
        self.bundle_lines: Sequence[str] = ()
        self._renderings = [render(finding) for finding in conclusion.findings]
        warnings = [text for each in self._renderings for text in each.warnings]
        notes = [text for each in self._renderings for text in each.notes]
        # Under a mismatch that a later step found, a note that rounding excused the outputs would contradict it.
        pairs = zip(conclusion.findings, self._renderings, strict=True)
        self._own_notes = self._hidden(
            text
            for finding, rendering in pairs
            if not (conclusion.fault == "mismatch" and isinstance(finding, OutputComparison))
            for text in rendering.notes
        )
        if CHECKS[conclusion.assertion.check].is_adopted:  # Most such suites turn warnings into errors.
            notes, warnings = [*notes, *(text.splitlines()[-1].strip() for text in warnings)], []  # Advice comes last.
        self.notes, self.warnings = self._hidden(notes), self._hidden(warnings)

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets()

    def _hidden(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._secrets.hide(text) for text in texts)

    @cached_property
    def lines(self) -> tuple[str, ...]:
        fault, lines = self.conclusion.fault, list[str]()
        for finding, rendering in zip(self.conclusion.findings, self._renderings, strict=True):
            # A failure's message is about the failure, and a limit on speed that held is no part of it.
            if not (fault and isinstance(finding, TimedFinding) and not finding.fault):
                lines += [*rendering.lines, *(labelled("hint", hint) for hint in rendering.hints)]
        if circumstance := "".join(each.circumstance for each in self._renderings):
            lines[0] += f" {circumstance}"
        return self._hidden([*lines, *(labelled("note", note) for note in self._own_notes if fault)])

    @property
    def message(self) -> str:
        return indented(self.lines)

    @property
    def error_notes(self) -> tuple[str, ...]:
        return self._hidden(text for each in self._renderings for text in each.error_notes)

    @property
    def result(self) -> Result:
        result, hints = self.conclusion.result, [hint for each in self._renderings for hint in each.hints]
        if hints and result.diff is not None:
            result = replace(result, diff=with_hints(result.diff, hints))
        return replace(result, bundle=self.bundle) if self.bundle else result

    @cached_property
    def record(self) -> ResultRecord:
        conclusion = self.conclusion
        figures = cast(Figures, {**dict.fromkeys(Figures.__annotations__), "excused": 0, "together": False})
        for rendering in self._renderings:
            figures.update(rendering.figures)
        judged = {name: text for each in reversed(self._renderings) for name, text in each.judged.items()}
        limits = filter(None, [*conclusion.limits, limit_named("max_error_ratio", conclusion.assertion.options)])
        record: ResultRecord = {
            "verdict": conclusion.verdict,
            "kind": conclusion.fault or "pass",
            "message": self.message,
            "warnings": list(self.warnings),
            "sides": [side.label for side in conclusion.sides],
            "roles": [side.role for side in conclusion.sides],
            "backends": list(conclusion.backends),
            "limit": ", ".join(map(limit_text, conclusion.limits)),
            "found": ", ".join(text for each in self._renderings for text in each.measured),
            "judged": [{"limit": limit_text(each), "figure": judged.get(each.name)} for each in limits],
            "marks": [mark for each in self._renderings for mark in each.marks],
            **figures,
        }
        return self._secrets.hide_in(record, keeping=OWN_WORDS)
