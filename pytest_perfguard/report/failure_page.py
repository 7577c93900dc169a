"""A failure as one HTML page that needs no network."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..checks.scaling import Growth
from ..comparison.limits import TimedFinding, in_terms_of
from ..comparison.outputs import OutputComparison
from ..diagnosis.layers.findings import ErrorByLayer
from ..equivalence.overview import overview
from ..findings import Finding, Limit, Raised
from ..results import diff_lines, diff_remarks, diff_rows
from ..wording import count
from . import review
from .account import Account
from .bundle_text import user_traceback
from .html import Section, Table, render_page
from .records import Environment
from .rendering import limit_text
from .sections import sections_of
from .svg import Figure, Plot, heat_map

_MOST_PLOTTED_OUTPUTS = 3
_MOST_DOTS = 300


def _sorted_plot(ranked: Array, size: int) -> Figure:
    shown = ranked[np.isfinite(ranked) & (ranked > 0)]
    low, high = min(float(shown.min(initial=1)), 0.1), max(float(shown.max(initial=1)), 10)
    plot = Plot(
        (1, size),
        (max(low, 1e-6), min(high, 1e30)),
        "elements, largest difference first",
        "difference / tolerance",
    )
    at = np.unique(np.linspace(0, len(ranked) - 1, _MOST_DOTS).astype(int))
    points = [(1 + index * (size - 1) / max(len(ranked) - 1, 1), float(ranked[index])) for index in at]
    plot.dots([point for point in points if point[1] <= 1], "good")
    plot.dots([point for point in points if point[1] > 1], "bad")
    plot.level(1, "tolerance")
    return plot.figure()


def _difference_plots(finding: OutputComparison) -> Iterator[Section]:
    differing = (each for each in finding.score.leaves if not each.output.ok) if finding.score else ()
    for each in itertools.islice(
        (each for each in differing if each.numeric and each.numeric[0].size > 1), _MOST_PLOTTED_OUTPUTS
    ):
        assert each.numeric is not None
        view, name = overview(*each.numeric), each.output.path
        size = view.rows * view.columns
        ways = {"min_cosine": "cosine", "min_top1": "top-1", "min_snr": "SNR", "max_error_ratio": "the error ratio"}
        note = "".join(f" The check itself went by {way}." for name, way in ways.items() if getattr(each.given, name))
        sizes = (
            "Each difference is divided by the tolerance for its element, so red dots above the dashed line fail. "
            "Exact matches lie on the bottom edge; misplaced NaNs, and any difference where none is allowed, "
            "on the top one."
        )
        yield Section("How large the differences are in", name, sizes + note, figure=_sorted_plot(view.ranked, size))
        places = (
            f"{count(size, 'element')}. A red cell holds at least one that fails; stronger blue is nearer to failing."
        )
        yield Section("Where they are in", name, places, figure=heat_map(view.cells.tolist(), view.rows, view.columns))


def _timing_plot(finding: TimedFinding) -> Section:
    """It is drawn in the terms of the limit, so that the line lies at the number that the user gave."""
    timing, limit = finding.paired.timing, finding.limit or Limit("min_speedup", finding.paired.timing.ratio)
    is_speedup, step = in_terms_of(limit, 2) > 1, math.ceil(len(timing.pairs) / _MOST_DOTS)
    points = [(index + 1, in_terms_of(limit, one / other)) for index, (one, other) in enumerate(timing.pairs)][::step]
    ratios, title = [limit.value, *(ratio for _, ratio in points)], "speedup" if is_speedup else "slowdown"
    plot = Plot((1, len(timing.pairs)), (min(ratios), max(ratios)), "pair, in the order timed", title)
    misses = {point for point in points if finding.limit and (point[1] < limit.value) == is_speedup}
    plot.dots([point for point in points if point not in misses], "good")
    plot.dots(sorted(misses), "bad")
    if finding.limit:
        plot.level(limit.value, limit_text(limit))
    over, under = (side.label for side in finding.paired.sides[:: 1 if is_speedup else -1])
    text = (
        f"The two sides were timed back to back, in pairs. Each dot is the time of the {over} divided by that of the "
        f"{under} in one pair. Red dots miss the limit."
    )
    return Section("Timing", text=text, figure=plot.figure())


@functools.singledispatch
def _section(finding: Finding, account: Account) -> list[Section]:
    """Most findings need no more than their lines of the message."""
    return []


@_section.register
def _traceback_section(finding: Raised, account: Account) -> list[Section]:
    return [Section("Traceback", lines=user_traceback(finding.error).splitlines())]


@_section.register
def _timing_section(finding: TimedFinding, account: Account) -> list[Section]:
    is_drawn = finding.paired.is_measurable and len(finding.paired.timing.pairs) > 1
    return [_timing_plot(finding)] if is_drawn and not isinstance(finding, Growth) else []


@_section.register
def _outputs_section(finding: OutputComparison, account: Account) -> list[Section]:
    if (diff := account.result.diff) is None:
        return []
    header, *rows = diff_rows(diff)
    heading = "Outputs agree" if diff.ok else "Outputs"
    return [
        Section(heading, table=Table(header, rows), lines=diff_remarks(diff) if diff.ok else ()),
        *_difference_plots(finding),
    ]


@_section.register
def _layers_section(finding: ErrorByLayer, account: Account) -> list[Section]:
    errors = [max(each.error, 1e-9) for each in finding.errors]
    plot = Plot((1, len(errors)), (min(errors), max(errors)), "value, in the order of the reference", "relative error")
    points = list(enumerate(errors, 1))
    plot.line(points, "trend")
    for point, each in zip(points, finding.errors, strict=True):
        plot.dots([point], "bad" if each.is_past_the_place else "good", f"{each.name}: {each.error:.1e}")
    if first := next((at for at, each in enumerate(finding.errors, 1) if each.is_past_the_place), None):
        plot.mark(first, account.result.layer or finding.errors[first - 1].name)
    text = (
        "Each dot is a value that both sides compute, and shows how far apart they are. Point at one for its layer. "
        "Red dots lie at or after the place where the sides part."
    )
    return [Section("Error by layer", text=text, figure=plot.figure())] if len(errors) > 1 else []


class Whereabouts(NamedTuple):
    test: str
    is_pytests: bool
    gate_flags: Sequence[str]
    folder: str  # The bundle's name begins with this.
    how_to_run: Sequence[str]


def failure_page(origin: Whereabouts, account: Account, environment: Environment) -> str:
    conclusion, (title, *details) = account.conclusion, account.lines
    diff = account.result.diff
    table = diff_lines(diff)[: len(diff_rows(diff))] if diff is not None and not diff.ok else []
    # A check stops at its fault, which the page begins with.
    sections = [each for finding in reversed(conclusion.findings) for each in _section(finding, account)]
    return render_page(
        "failure.html",
        origin=origin,
        title=title,
        purpose=conclusion.purpose,
        details=[line for line in details if line not in table],
        limits=review.limits_of(account.record),
        particulars=list(review.particulars(account.record)),
        command=review.command_for(origin.test, origin.gate_flags) if origin.is_pytests else None,
        sections=[*sections_of(account.record), *sections],
        environment=environment,
    )
