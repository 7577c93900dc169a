"""A failure as one HTML page that needs no network."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from ..arrays.libraries import Array
from ..checks.catalog import CHECKS
from ..checks.common.check import Conclusion
from ..checks.common.outputs import OutputComparison
from ..checks.common.speed import TimedFinding
from ..checks.scaling import Growth
from ..diagnosis.layers.findings import ErrorByLayer
from ..equivalence.leaves import compare_values
from ..equivalence.overview import overview
from ..findings import Finding
from ..results import diff_lines, diff_remarks, diff_rows
from ..running.sampling import PairedTiming
from ..running.side_findings import Raised
from ..wording import count
from .account import Account
from .markup import environment_table, html_table, page, pre
from .records import Environment
from .svg import Plot, growth_plot, heat_map
from .tracebacks import user_traceback

_MOST_PLOTTED_OUTPUTS = 3
_MOST_DOTS = 300


def _sorted_plot(ranked: Array, size: int) -> str:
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
    return str(plot)


def _difference_plots(finding: OutputComparison) -> Iterator[str]:
    if finding.compared is None:
        return
    differing = (each for each in compare_values(*finding.compared, finding.tolerances) if not each.output.ok)
    for each in itertools.islice((each for each in differing if each.numeric), _MOST_PLOTTED_OUTPUTS):
        assert each.numeric is not None
        view, name = overview(*each.numeric), escape(each.output.path)
        size = view.rows * view.columns
        ways = {"min_cosine": "cosine", "min_top1": "top-1", "max_error_ratio": "the error ratio"}
        note = "".join(f" The check itself went by {way}." for name, way in ways.items() if getattr(each.given, name))
        yield (
            f"<h2>How large the differences in <code>{name}</code> are</h2><p>Each difference is divided by the "
            "tolerance for its element, so red dots above the dashed line fail. Exact matches lie on the bottom "
            f"edge; misplaced NaNs, and any difference where none is allowed, on the top one.{note}</p>"
            + _sorted_plot(view.ranked, size)
            + f"<h2>Where they are in <code>{name}</code></h2><p>{count(size, 'element')}. A red cell holds "
            "at least one that fails; darker blue is nearer to failing.</p>"
            + heat_map(view.cells.tolist(), view.rows, view.columns)
        )


def _timing_plot(paired: PairedTiming) -> str:
    timing = paired.timing
    step = math.ceil(len(timing.pairs) / _MOST_DOTS)
    points = [(index + 1, one / other) for index, (one, other) in enumerate(timing.pairs)][::step]
    limit = timing.limit or timing.ratio
    ratios = [limit, *(ratio for _, ratio in points)]
    plot = Plot((1, len(timing.pairs)), (min(ratios), max(ratios)), "pair, in the order timed", "speedup")
    plot.dots([point for point in points if point[1] >= limit], "good")
    plot.dots([point for point in points if point[1] < limit], "bad")
    plot.level(limit, f"required: {limit:.3g}x")
    reference, candidate = (escape(side.label) for side in paired.sides)
    return (
        "<h2>Timing</h2><p>The two sides were timed back to back, in pairs. Each dot is the time of the "
        f"{reference} divided by that of the {candidate} in one pair. Red dots miss the required speedup.</p>{plot}"
    )


@functools.singledispatch
def _section(finding: Finding, account: Account) -> list[str]:
    """Most findings need no more than their lines of the message."""
    return []


@_section.register
def _traceback_section(finding: Raised, account: Account) -> list[str]:
    return [pre([user_traceback(finding.error)])]


@_section.register
def _timing_section(finding: TimedFinding, account: Account) -> list[str]:
    return [_timing_plot(finding.paired)]


@_section.register
def _growth_section(finding: Growth, account: Account) -> list[str]:
    heading = "<h2>Time by size</h2><p>The steeper the line, the higher the exponent.</p>"
    return [heading, growth_plot(finding.seconds_by_size)]


@_section.register
def _outputs_section(finding: OutputComparison, account: Account) -> list[str]:
    if (diff := account.result.diff) is None:
        return []
    header, *rows = diff_rows(diff)
    heading = "<h2>Outputs agree</h2>" if diff.ok else "<h2>Outputs</h2>"
    return [heading, html_table(header, rows, "figures"), pre(diff_remarks(diff)), *_difference_plots(finding)]


@_section.register
def _layers_section(finding: ErrorByLayer, account: Account) -> list[str]:
    errors = [max(each.error, 1e-9) for each in finding.errors]
    plot = Plot((1, len(errors)), (min(errors), max(errors)), "value, in the order of the reference", "relative error")
    points = list(enumerate(errors, 1))
    plot.line(points, "trend")
    for point, each in zip(points, finding.errors, strict=True):
        plot.dots([point], "bad" if each.is_past_the_place else "good", f"{each.name}: {each.error:.1e}")
    if first := next((at for at, each in enumerate(finding.errors, 1) if each.is_past_the_place), None):
        plot.mark(first, account.result.layer or finding.errors[first - 1].name)
    return [
        "<h2>Error by layer</h2><p>Each dot is a value that both sides compute, and shows how far apart they are. "
        f"Point at one for its layer. Red dots lie at or after the place where the sides part.</p>{plot}"
    ]


def failure_page(
    test: str, conclusion: Conclusion, account: Account, environment: Environment, how_to_run: Sequence[str]
) -> str:
    title, *details = account.lines
    parts = [
        f"<h1 class=failed>{escape(title)}</h1>"
        f"<p>The test <code>{escape(test)}</code> {CHECKS[conclusion.case.check].purpose} "
        "This page describes its failure, and the folder that holds the page can reproduce it.</p>"
    ]
    diff = account.result.diff
    shown_below = diff_lines(diff) if diff is not None and not diff.ok else []
    if lines := [line.strip() for line in details if line not in shown_below]:
        parts.append(pre(lines))
    for finding in reversed(conclusion.findings):  # a check stops at its fault, which the page begins with
        parts += _section(finding, account)
    parts += ["<h2>Reproduce it</h2>", pre(how_to_run), "<h2>Environment</h2>", environment_table(environment)]
    return page(test, parts)
