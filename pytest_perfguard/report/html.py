"""A failure as one HTML page that needs no network."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from ..backends.arrays import Array
from ..checks.case import Case, Outcome
from ..checks.outputs import given_tolerances
from ..equivalence.leaves import compare_values
from ..equivalence.overview import overview
from ..results import diff_remarks, diff_rows
from ..timing.sampler import Timing
from ..wording import count
from .svg import Plot, heat_map
from .terminal import user_traceback

_MOST_PLOTTED_OUTPUTS = 3
_MOST_DOTS = 300
_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:64rem;margin:2rem auto;padding:0 1rem}
h1{font-size:1.4rem;color:#b42318}h2{font-size:1.1rem;margin-top:2rem}h1,p,td{overflow-wrap:anywhere}
pre{background:#f4f5f7;padding:.7rem;white-space:pre-wrap;overflow-wrap:anywhere}code,pre{font-size:13px}
.scroll{overflow-x:auto}table{border-collapse:collapse;font-size:14px}
td,th{text-align:left;vertical-align:top;padding:.25rem .9rem .25rem 0;border-bottom:1px solid #d8dce2}
.figures td{white-space:nowrap}svg{width:100%;max-width:720px;display:block}svg text{font-size:12px;fill:#444}
.grid{stroke:#e3e6ea}.limit{stroke:#1c2128;stroke-dasharray:5 4}.bad{fill:#d92d20}.good{fill:#1570ef}
"""


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]], style: str = "") -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = line(header, "th") + "".join(line(row, "td") for row in rows)
    return f'<div class="scroll"><table class="{style}">{body}</table></div>'


def _pre(lines: Sequence[str]) -> str:
    return "<pre>" + escape("\n".join(lines)) + "</pre>" if lines else ""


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


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name} / ")
        elif value not in (None, []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


def failure_page(case: Case, outcome: Outcome, manifest: Mapping[str, Any], how_to_run: Sequence[str]) -> str:
    title, *details = outcome.message.splitlines()
    parts = [
        f"<h1>{escape(title)}</h1><p>The test <code>{escape(manifest['test'])}</code> runs two implementations on "
        "the same inputs. It requires the same answer from both and, where it sets a limit, a certain speed. "
        "This page describes its failure, and the folder that holds the page can reproduce it.</p>"
    ]
    if outcome.diff is None or outcome.diff.ok:
        parts.append(_pre([line.strip() for line in details]))
    if outcome.error:
        parts.append(_pre([user_traceback(outcome.error)]))
    if outcome.timing:
        parts.append(_timing_plot(outcome.timing, outcome.labels))
    if outcome.diff is not None and outcome.compared is not None:
        header, *rows = diff_rows(outcome.diff)
        parts += [f"<h2>Outputs{' agree' * outcome.diff.ok}</h2>", _table(header, rows, "figures")]
        parts += [_pre(diff_remarks(outcome.diff)), *_difference_plots(case, outcome.compared)]
    parts += ["<h2>Reproduce it</h2>", _pre(how_to_run), "<h2>Environment</h2>"]
    parts.append(_table(["name", "value"], list(_flattened(manifest["environment"]))))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(manifest['test'])}</title><style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )
