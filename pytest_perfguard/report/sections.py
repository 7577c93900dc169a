"""The sections that both a run's page and a failure's page draw from a check's record."""

import math
from collections.abc import Iterator

from .html import Section, Table
from .records import ByCase, JsonNumber, ResultRecord
from .review import furthest_cases
from .svg import Figure, Plot, growth_plot
from .tables import RANKING_HEADER, rematch_remark

_UNITS = {"max_abs": "max abs diff", "snr": "SNR", "cosine": "cosine"}
_ERRORS = {"max_abs": "max abs diff", "snr": "relative error", "cosine": "1 - cosine"}
_SMALLEST, _LARGEST = 1e-300, 1e300


def _error(unit: str, value: JsonNumber) -> float:
    """On this scale 0 is agreement, and larger is worse."""
    number = float(value)
    if unit == "snr":
        return float(10 ** min(-number / 20, 300))
    return 1 - number if unit == "cosine" else number


def _cases_plot(by_case: ByCase, cases: int) -> Figure:
    points = [(position, _error(by_case["unit"], value)) for position, value in by_case["points"]]
    sizes = [error for _, error in points if _SMALLEST < error < _LARGEST] or [1.0]
    low = min(sizes) / (10 if any(error <= 0 for _, error in points) else 1)  # Exact cases lie on the bottom edge.
    plot = Plot((0, cases - 1), (low, max(sizes)), "case", _ERRORS[by_case["unit"]])
    first = by_case["first_differing"]
    plot.dots([point for point in points if point[0] != first and not math.isnan(point[1])], "good")
    plot.dots([point for point in points if point[0] == first], "bad")
    if first is not None:
        plot.mark(first, f"first to differ: {first:,}")
    return plot.figure()


def sections_of(record: ResultRecord, subject: str = "") -> Iterator[Section]:
    """``subject`` names the check, on a page that has several."""
    ending = " for" * bool(subject)
    if (by_case := record["by_case"]) and by_case["furthest"] and (cases := record["cases"] or 0) > 1:
        text = "Each dot is a case, or the furthest among its neighbours. The table names the furthest of all."
        table = Table(["case", _UNITS[by_case["unit"]]], furthest_cases(by_case))
        yield Section(f"Error by case{ending}", subject, text, _cases_plot(by_case, cases), table)
    if record["by_size"]:
        plot = growth_plot(record["by_size"], record["allowed_by_size"] or (), record["limit"])
        text = f"The steeper the line, the higher the exponent. It has the {record['found']}."
        yield Section(f"Time by size{ending}", subject, text, figure=plot)
    if record["ranking"] and subject:  # A failure's message has them already.
        text = f"It {record['found']}. {rematch_remark(record)}"
        yield Section("Settings for", subject, text, table=Table(RANKING_HEADER, record["ranking"]))
