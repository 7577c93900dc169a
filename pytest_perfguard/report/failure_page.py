"""A failure as one HTML page that needs no network."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from ..arrays.libraries import Array
from ..checks.case import Case, Outcome
from ..checks.outputs import given_tolerances
from ..equivalence.leaves import compare_values
from ..equivalence.overview import overview
from ..results import diff_remarks, diff_rows
from ..timing.sampler import Timing
from ..wording import count
from .markup import environment_table, page, pre, table
from .svg import Plot, growth_plot, heat_map
from .tracebacks import user_traceback

_MOST_PLOTTED_OUTPUTS = 3
_MOST_DOTS = 300
_SAME_AND_FAST = (
    "runs two implementations on the same inputs. It requires the same answer from both and, where it sets a "
    "limit, a certain speed or use of memory."
)
_PURPOSES = {
    "scaling": "limits how fast a function's time may grow with the size of its input.",
    "cold_start": "limits the compiling and other extra work that a function does on its first calls.",
}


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


def _difference_plots(case: Case, compared: tuple[Any, Any]) -> Iterator[str]:
    differing = (each for each in compare_values(*compared, given_tolerances(case.options)) if not each.output.ok)
    for each in itertools.islice((each for each in differing if each.numeric), _MOST_PLOTTED_OUTPUTS):
        assert each.numeric is not None
        view, name = overview(*each.numeric), escape(each.output.path)
        size = view.rows * view.columns
        note = " The check itself went by cosine." if case.options.min_cosine else ""
        yield (
            f"<h2>How large the differences in <code>{name}</code> are</h2><p>Each difference is divided by the "
            "tolerance for its element, so red dots above the dashed line fail. Exact matches lie on the bottom "
            f"edge; misplaced NaNs, and any difference where none is allowed, on the top one.{note}</p>"
            + _sorted_plot(view.ranked, size)
            + f"<h2>Where they are in <code>{name}</code></h2><p>{count(size, 'element')}. A red cell holds "
            "at least one that fails; darker blue is nearer to failing.</p>"
            + heat_map(view.cells.tolist(), view.rows, view.columns)
        )


def _timing_plot(timing: Timing, labels: Sequence[str]) -> str:
    step = math.ceil(len(timing.pairs) / _MOST_DOTS)
    points = [(index + 1, one / other) for index, (one, other) in enumerate(timing.pairs)][::step]
    limit = timing.limit or timing.ratio
    ratios = [limit, *(ratio for _, ratio in points)]
    plot = Plot((1, len(timing.pairs)), (min(ratios), max(ratios)), "pair, in the order timed", "speedup")
    plot.dots([point for point in points if point[1] >= limit], "good")
    plot.dots([point for point in points if point[1] < limit], "bad")
    plot.level(limit, f"required: {limit:.3g}x")
    reference, candidate = map(escape, labels)
    return (
        "<h2>Timing</h2><p>The two sides were timed back to back, in pairs. Each dot is the time of the "
        f"{reference} divided by that of the {candidate} in one pair. Red dots miss the required speedup.</p>{plot}"
    )


def failure_page(case: Case, outcome: Outcome, manifest: Mapping[str, Any], how_to_run: Sequence[str]) -> str:
    title, *details = outcome.message.splitlines()
    parts = [
        f"<h1 class=failed>{escape(title)}</h1>"
        f"<p>The test <code>{escape(manifest['test'])}</code> {_PURPOSES.get(case.check, _SAME_AND_FAST)} "
        "This page describes its failure, and the folder that holds the page can reproduce it.</p>"
    ]
    if outcome.diff is None or outcome.diff.ok:
        parts.append(pre([line.strip() for line in details]))
    if outcome.error:
        parts.append(pre([user_traceback(outcome.error)]))
    if outcome.by_size:
        parts += [
            "<h2>Time by size</h2><p>The steeper the line, the higher the exponent.</p>",
            growth_plot(outcome.by_size),
        ]
    elif outcome.timing:
        parts.append(_timing_plot(outcome.timing, outcome.labels))
    if outcome.diff is not None and outcome.compared is not None:
        header, *rows = diff_rows(outcome.diff)
        parts += [f"<h2>Outputs{' agree' * outcome.diff.ok}</h2>", table(header, rows, "figures")]
        parts += [pre(diff_remarks(outcome.diff)), *_difference_plots(case, outcome.compared)]
    parts += ["<h2>Reproduce it</h2>", pre(how_to_run), "<h2>Environment</h2>"]
    return page(manifest["test"], [*parts, environment_table(manifest["environment"])])
