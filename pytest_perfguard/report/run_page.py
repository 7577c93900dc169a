"""A run as one HTML page."""

from collections.abc import Callable, Iterator, Sequence
from html import escape

from ..results import RANKING_HEADER
from .markup import Markup, environment_table, page, pre, table
from .summary import HEADER, Record, Run, cells, status_of
from .svg import PALETTE, Mark, growth_plot, interval_plot

_COLOURS = {"passed": "#1570ef", "failed": "#d92d20"}
_OTHER_COLOUR = "#b54708"


def _speedup(record: Record) -> float | None:
    return record["timing"] and record["timing"]["speedup"]  # type: ignore[no-any-return]


def _mark(record: Record, colour: str) -> Mark:
    timing = record["timing"]
    low, high = map(float, timing["interval"])
    return Mark(timing["speedup"], low, high, timing["required"], colour)


def _styled(record: Record, text: str) -> Markup:
    return Markup(f'<span class="{status_of(record)}">{escape(text)}</span>')


def _grid(title: str, found: dict[tuple[str, str], Record], skipped: list[tuple[str, str]]) -> Iterator[str]:
    """``found`` and ``skipped`` go by parameters and backend."""
    parameters, backends = (list(dict.fromkeys(each)) for each in zip(*found, *skipped, strict=True))

    def cell(key: tuple[str, str]) -> str:
        if key not in found:
            return "skipped" if key in skipped else ""
        values = dict(zip(HEADER, cells(found[key]), strict=True))
        return _styled(found[key], f"{values['speedup'] or values['measured']} {values['verdict']}".strip())

    rows = [[row or "all", *(cell((row, backend)) for backend in backends)] for row in parameters]
    yield f"<h3><code>{escape(title)}</code></h3>"
    yield table(["parameters", *(backend or "result" for backend in backends)], rows, "figures")
    colours = {backend: PALETTE[index % len(PALETTE)] for index, backend in enumerate(backends)}
    marks: dict[str, list[Mark]] = {}
    legend = {}
    for (row, backend), record in found.items():
        if _speedup(record):
            marks.setdefault(row or "all", []).append(_mark(record, colours[backend]))
            legend[backend] = f'<b style="color:{colours[backend]}">&#9679;</b> {escape(backend)}' if backend else ""
    if marks:
        yield interval_plot(list(marks.items())) + f"<p>{' '.join(legend.values())}</p>"


def _grids(run: Run) -> Iterator[str]:
    """For each check that ran with several parameters or on several backends."""
    groups: dict[tuple[str, str], dict[tuple[str, str], Record]] = {}
    for record in run.records:
        group = groups.setdefault((record["function"], record["suffix"]), {})
        group[record["parameters"], record["backend"] or ""] = record
    for (function, suffix), found in groups.items():
        skipped = [(skip["parameters"], skip["backend"]) for skip in run.skips if skip["function"] == function]
        if len(found) > 1:
            yield from _grid(function + suffix, found, skipped)


def _rows(records: Sequence[Record], link: Callable[[str], str]) -> Iterator[list[str]]:
    for record in records:
        *values, verdict = cells(record)
        bundle = Markup(f'<a href="{escape(link(record["bundle"]))}">bundle</a>') if record["bundle"] else ""
        yield [*values, _styled(record, verdict), bundle]


def run_as_page(run: Run, link: Callable[[str], str]) -> str:
    """``link`` gives the URL of a bundle's report."""
    failed = [record for record in run.records if status_of(record) == "failed"]
    style = "failed" if failed or run.exit_status else "passed"
    parts = [f'<h1 class="{style}">perfguard: {escape(run.headline())}</h1>']
    parts += [f'<p class="caveat">{escape(line)}</p>' for line in (*run.other_trouble(), *run.caveats())]
    records = failed + [record for record in run.records if status_of(record) != "failed"]
    if records:
        parts += ["<h2>Checks</h2>", table([*HEADER, ""], list(_rows(records, link)), "figures")]
    if failed:
        parts += ["<h2>Failures</h2>", *(pre([record["test"], record["message"]]) for record in failed)]
    if timed := [record for record in records if _speedup(record)]:
        rows = [(each["name"], [_mark(each, _COLOURS.get(status_of(each), _OTHER_COLOUR))]) for each in timed]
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
                growth_plot(record["by_size"]),
            ]
    for record in records:
        if record["ranking"]:
            parts.append(f"<h2>Settings for <code>{escape(record['name'])}</code>: {record['found']}</h2>")
            parts.append(table(RANKING_HEADER, record["ranking"], "figures"))
    if grids := list(_grids(run)):
        parts += ["<h2>Parameters by backend</h2>", *grids]
    if run.records:
        parts += ["<h2>Environment</h2>", environment_table(run.records[0]["environment"])]
    return page("perfguard", parts)
