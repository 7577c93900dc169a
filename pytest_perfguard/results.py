"""What a check hands back. Stored bundles hold pickles of these, so a new field needs a default."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from .wording import count, table

Verdict = Literal["pass", "fail", "inconclusive"]
_SHOWN_OUTPUTS = 20


@dataclass(frozen=True)
class OutputDiff:
    """How one leaf of the candidate's output differs from the reference's."""

    path: str
    shape: str = ""
    dtype: str = ""
    size: int = 0
    outside: int = 0
    misplaced: int = 0  # NaNs and infinities, which ``outside`` does not count
    max_abs: float | None = None
    max_rel: float | None = None
    at: str = ""
    reference: str = ""
    candidate: str = ""
    tolerance: str = ""
    would_pass: str = ""
    problem: str = ""  # a difference that is not in the values: shape, structure, kind
    share_of_range: float = math.inf  # max_abs against the reference's large values
    worst_row: int | None = None
    informative: bool = True  # false where agreement shows nothing, as for two Nones
    dtypes: tuple[str, ...] = ()  # the distinct ones that ``dtype`` shows
    allowed: int = 0  # how many may be outside
    is_checked: bool = True
    note: str = ""  # worth saying even if it passes
    excused: int = 0  # These are outside the tolerance too, but the reference's noise accounts for them.
    changed_by: tuple[bool, bool] | None = None  # For a change, this says which of the two sides made it.
    row: str = ""  # In a table, this shows the row that differs most.
    share: tuple[int, int] | None = None  # Under min_top1 or min_close_share, this many of so many miss.
    snr: float | None = None  # This and the next are known only under their rules.
    cosine: float | None = None

    @property
    def ok(self) -> bool:
        return not (self.outside > self.allowed or self.misplaced or self.problem)


def difference_text(number: float | None) -> str:
    if number is None:
        return ""
    if isinstance(number, int):
        return str(number) if number < 10**20 else f"over 1e+{int(math.log10(number))}"
    return f"{number:.1e}" if number else "0"


@dataclass(frozen=True, repr=False)
class Diff:
    """How two values differ. ``str()`` gives the report."""

    ok: bool
    max_abs: float | None  # None if there are no numbers, or shapes or structures differ
    _outputs: tuple[OutputDiff, ...] = ()
    _hints: tuple[str, ...] = ()
    _causes: tuple[str, ...] = ()  # These explain the difference, so nothing needs to search further.

    def __bool__(self) -> bool:
        # Without this, ``assert diff(a, b)`` would always pass.
        return self.ok

    def __repr__(self) -> str:
        return f"Diff(ok={self.ok}, max_abs={self.max_abs})"

    def __str__(self) -> str:
        title = "candidate matches reference" if self.ok else "candidate differs from reference"
        return "\n  ".join([title, *diff_lines(self)])


def outputs_of(diff: Diff) -> tuple[OutputDiff, ...]:
    return diff._outputs


def is_explained(diff: Diff) -> bool:
    return bool(diff._causes)


def with_hints(diff: Diff, hints: Sequence[str]) -> Diff:
    return replace(diff, _hints=(*diff._hints, *hints))


def diff_rows(diff: Diff) -> list[list[str]]:
    """The diff table, header first. Of many outputs, those that differ are kept."""
    header = ["output", "shape", "dtype", "max abs diff", "at", "reference", "candidate", "max rel diff"]
    rows = [[*header, "outside tolerance", "misplaced NaN/inf"]]
    for output in _shown(diff):
        outside = f"{output.outside:,} of {output.size:,}" if output.outside else "0"
        if output.excused:
            outside += f" (and {output.excused:,} excused)"
        if not output.is_checked:
            outside = "not checked"
        worst = [output.at, output.reference, output.candidate] if not output.ok else [""] * 3
        rows.append(
            [
                *(output.path, output.shape, output.dtype, difference_text(output.max_abs), *worst),
                difference_text(output.max_rel),
                "not compared" if output.problem and not output.outside else outside,
                f"{output.misplaced:,}" if output.misplaced else "",
            ]
        )
    return rows


def _shown(diff: Diff) -> list[OutputDiff]:
    outputs = list(diff._outputs)
    if len(outputs) > _SHOWN_OUTPUTS:
        outputs.sort(key=lambda output: (output.ok, -(output.max_abs or 0)))
    return outputs[:_SHOWN_OUTPUTS]


def labelled(label: str, text: str) -> str:
    return f"{label:<9} {text}"


def diff_notes(diff: Diff) -> list[str]:
    return [f"{output.path}: {output.note}" for output in diff._outputs if output.note][:5]


def diff_remarks(diff: Diff) -> list[str]:
    """What stands under the table: problems, tolerances and hints."""
    lines, outputs, rows = [], diff._outputs, set[str]()
    if len(outputs) > _SHOWN_OUTPUTS:
        differing = sum(not output.ok for output in outputs)
        lines.append(f"... {count(len(outputs), 'output')} in all, of which {differing:,} differ")
    for output in [output for output in _shown(diff) if diff.ok or not output.ok][:5]:
        name = f"{output.path}: " if len(outputs) > 1 else ""
        if output.problem:
            lines.append(labelled("problem", name + output.problem))
        if output.row and output.row not in rows:
            rows.add(output.row)
            lines.append(labelled("row", name + output.row))
        if output.tolerance:
            advice = "no tolerance covers a misplaced NaN or inf" if output.misplaced else output.would_pass
            lines.append(labelled("tolerance", name + "; ".join(filter(None, [output.tolerance, advice]))))
    lines += [labelled("note", note) for note in diff_notes(diff)]
    lines += [labelled("cause", cause) for cause in diff._causes]
    return lines + [labelled("hint", hint) for hint in diff._hints]


def diff_lines(diff: Diff) -> list[str]:
    return (table(diff_rows(diff)) if diff._outputs else []) + diff_remarks(diff)


@dataclass(frozen=True)
class Result:
    """What a check found. A field that does not apply is ``None``."""

    verdict: Verdict
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    diff: Diff | None = None
    bundle: Path | None = None
    exponent: float | None = None  # where there is one, ``interval`` is around it
    compiles: int | None = None
    best: Mapping[str, Any] | None = None
    error_ratio: float | None = None  # the candidate's error over the reference's, where it was measured
    layer: str | None = None  # the reference's name for the first place that differs
    seconds: tuple[float, float] | None = None  # one call of the reference, and one of the candidate
    case: Hashable | None = None  # the name or position of the failing or worst case
