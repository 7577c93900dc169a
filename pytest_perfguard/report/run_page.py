"""A run as one HTML page."""

from collections.abc import Callable, Iterator, Sequence
from html import escape

from .markup import Markup, environment_table, html_table, page, pre
from .ranking import RANKING_HEADER
from .records import CheckRecord
from .summary import HEADER, Run, cells, status_of
from .svg import PALETTE, Mark, growth_plot, interval_plot

_COLOURS = {"passed": "#1570ef", "failed": "#d92d20"}
_OTHER_COLOUR = "#b54708"


def _mark(record: CheckRecord, colour: str) -> Mark | None:
    """``None`` for a check with no speedup."""
    timing = record["timing"]
    if not (timing and timing["speedup"] and timing["interval"]):
        return None
    low, high = map(float, timing["interval"])
    return Mark(timing["speedup"], low, high, timing["required"], colour)


def _styled(record: CheckRecord, text: str) -> Markup:
    return Markup(f'<span class="{status_of(record)}">{escape(text)}</span>')


def _grid(title: str, found: dict[tuple[str, str], CheckRecord], skipped: list[tuple[str, str]]) -> Iterator[str]:
    """``found`` and ``skipped`` go by parameters and backend."""
    parameters, backends = (list(dict.fromkeys(each)) for each in zip(*found, *skipped, strict=True))

    def cell(key: tuple[str, str]) -> str:
        if key not in found:
            return "skipped" if key in skipped else ""
        row = cells(found[key])
        return _styled(found[key], f"{row.speedup or row.measured} {row.verdict}".strip())

    rows = [[row or "all", *(cell((row, backend)) for backend in backends)] for row in parameters]
    yield f"<h3><code>{escape(title)}</code></h3>"
    yield html_table(["parameters", *(backend or "result" for backend in backends)], rows, "figures")
    colours = {backend: PALETTE[index % len(PALETTE)] for index, backend in enumerate(backends)}
    marks: dict[str, list[Mark]] = {}
    legend = {}
    for (row, backend), record in found.items():
        if mark := _mark(record, colours[backend]):
            marks.setdefault(row or "all", []).append(mark)
            legend[backend] = f'<b style="color:{colours[backend]}">&#9679;</b> {escape(backend)}' if backend else ""
    if marks:
        yield interval_plot(list(marks.items())) + f"<p>{' '.join(legend.values())}</p>"


def _grids(run: Run) -> Iterator[str]:
    """For each check that ran with several parameters or on several backends."""
    groups: dict[tuple[str, str], dict[tuple[str, str], CheckRecord]] = {}
    for record in run.records:
        group = groups.setdefault((record["function"], record["suffix"]), {})
        group[record["parameters"], record["backend"] or ""] = record
    for (function, suffix), found in groups.items():
        skipped = [(skip["parameters"], skip["backend"]) for skip in run.skips if skip["function"] == function]
        if len(found) > 1:
            yield from _grid(function + suffix, found, skipped)


def _rows(records: Sequence[CheckRecord], link: Callable[[str], str]) -> Iterator[list[str]]:
    for record in records:
        *values, verdict = cells(record)
        bundle = Markup(f'<a href="{escape(link(record["bundle"]))}">bundle</a>') if record["bundle"] else ""
        yield [*values, _styled(record, verdict), bundle]


def run_as_page(run: Run, link: Callable[[str], str]) -> str:
    """``link`` gives the URL of a bundle's report."""
    failed = [record for record in run.records if status_of(record) == "failed"]
    style = "failed" if failed or run.exit_status else "passed"
    parts = [f'<h1 class="{style}">perfguard: {escape(run.headline())}</h1>']
    parts += [f'<p class="caveat">{escape(line)}</p>' for line in run.remarks()]
    records = failed + [record for record in run.records if status_of(record) != "failed"]
    if records:
        parts += ["<h2>Checks</h2>", html_table([*HEADER, ""], list(_rows(records, link)), "figures")]
    if failed:
        parts += ["<h2>Failures</h2>", *(pre([record["test"], record["message"]]) for record in failed)]
    marks = ((record["name"], _mark(record, _COLOURS.get(status_of(record), _OTHER_COLOUR))) for record in records)
    if rows := [(name, [mark]) for name, mark in marks if mark]:
        parts += [
            "<h2>Speedups</h2><p>A dot is the reference's time divided by the candidate's, and its bar is the "
            "interval. To pass, it must lie to the right of the black tick, which is the limit.</p>",
            interval_plot(rows),
        ]
    if growing := [record for record in records if record["by_size"]]:
        parts.append("<h2>Time by size</h2>")
        for record in growing:
            parts += [
                f"<h3><code>{escape(record['name'])}</code>: {record['found']}</h3>",
                growth_plot(record["by_size"] or ()),
            ]
    for record in records:
        if record["ranking"]:
            parts.append(f"<h2>Settings for <code>{escape(record['name'])}</code>: {record['found']}</h2>")
            parts.append(html_table(RANKING_HEADER, record["ranking"], "figures"))
    if grids := list(_grids(run)):
        parts += ["<h2>Parameters by backend</h2>", *grids]
    if run.records and (environment := run.records[0]["environment"]):
        parts += ["<h2>Environment</h2>", environment_table(environment)]
    return page("perfguard", parts)
