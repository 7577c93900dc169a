"""The shapes of small plots, which a template draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 720, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 16, 12, 44  # These margins hold the labels.
_DECADES_FOR_POWERS = 2  # A y axis that spans more is labelled with powers of ten.
# A page whose style sheet is blocked still has these colours. Where it is not, the class gives those of the theme.
_STYLES: dict[str, dict[str, object]] = {
    "good": {"class": "good", "fill": "#1570ef"},
    "bad": {"class": "bad", "fill": "#b42318"},
    "trend": {"class": "trend", "fill": "none", "stroke": "#1570ef"},
    "grid": {"class": "grid", "stroke": "#d8dce2"},
    "limit": {"class": "limit", "stroke": "gray", "stroke-dasharray": "5 4"},
}


class Shape(NamedTuple):
    tag: str
    attributes: Mapping[str, object]
    text: str = ""
    tooltip: str = ""


class Figure(NamedTuple):
    title: str
    height: int
    shapes: Sequence[Shape]
    width: int = WIDTH


def _text(x: float, y: float, text: str, anchor: str = "middle") -> Shape:
    return Shape("text", {"x": round(x, 1), "y": round(y, 1), "text-anchor": anchor}, text)


def _path(style: str, *points: tuple[float, float]) -> Shape:
    return Shape("path", {**_STYLES[style], "d": "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)})


class Plot:
    """A linear x axis and a logarithmic y axis. Values off the y range are drawn on its edge."""

    def __init__(
        self,
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        x_title: str,
        y_title: str,
        x_ticks: Mapping[float, str] | None = None,
    ) -> None:
        self._x_low, self._x_span = x_range[0], (x_range[1] - x_range[0]) or 1
        low, high = math.log10(y_range[0]), math.log10(y_range[1])
        margin = max(0.06 * (high - low), 0.005)
        self._low, self._high = low - margin, high + margin
        self._title = f"{y_title} by {x_title}"
        middle = (_TOP + HEIGHT - _BOTTOM) / 2
        self._parts = [
            _text((_LEFT + WIDTH) / 2, HEIGHT - 6, x_title),
            Shape("text", {"transform": f"translate(12 {middle}) rotate(-90)", "text-anchor": "middle"}, y_title),
        ]
        for value, label in self._y_ticks():
            y = self._y(value)
            self._parts += [
                _path("grid", (_LEFT, y), (WIDTH - _RIGHT, y)),
                _text(_LEFT - 6, y + 4, label, "end"),
            ]
        even = (round(self._x_low + self._x_span * step / 4) for step in range(5))
        for value, label in (x_ticks or {value: f"{value:,}" for value in even}).items():
            anchor = "end" if value >= x_range[1] else "middle"
            self._parts.append(_text(self._x(value), HEIGHT - _BOTTOM + 16, label, anchor))

    def _y_ticks(self) -> list[tuple[float, str]]:
        span = self._high - self._low
        if span > _DECADES_FOR_POWERS:
            powers = range(math.ceil(self._low), min(math.floor(self._high), 308) + 1, math.ceil(span / 7))
            return [(10.0**power, f"1e{power}") for power in powers]
        values = (float(f"{10 ** (self._low + span * (step + 0.5) / 5):.3g}") for step in range(5))
        return [(value, f"{value:g}") for value in dict.fromkeys(values)]

    def _x(self, value: float) -> float:
        return _LEFT + (value - self._x_low) / self._x_span * (WIDTH - _LEFT - _RIGHT)

    def _y(self, value: float) -> float:
        share = (math.log10(value) - self._low) / (self._high - self._low) if value > 0 else 0
        return HEIGHT - _BOTTOM - min(max(share, 0), 1) * (HEIGHT - _TOP - _BOTTOM)

    def dots(self, points: Sequence[tuple[float, float]], style: str, title: str = "") -> None:
        self._parts += [
            Shape(
                "circle",
                {**_STYLES[style], "cx": round(self._x(x), 1), "cy": round(self._y(y), 1), "r": 3},
                tooltip=title,
            )
            for x, y in points
        ]

    def mark(self, value: float, label: str) -> None:
        x = self._x(value)
        is_left = x < WIDTH / 2
        self._parts += [
            _path("limit", (x, _TOP), (x, HEIGHT - _BOTTOM)),
            _text(x + (6 if is_left else -6), HEIGHT / 2, label, "start" if is_left else "end"),
        ]

    def line(self, points: Sequence[tuple[float, float]], style: str) -> None:
        self._parts.append(_path(style, *((self._x(x), self._y(y)) for x, y in points)))

    def bound(self, points: Sequence[tuple[float, float]], label: str) -> None:
        """Draw a limit that ends at the right edge."""
        y = self._y(points[-1][1])
        self.line(points, "limit")
        self._parts.append(_text(WIDTH - _RIGHT - 8, y + 15 if y < 30 else y - 5, label, "end"))

    def level(self, value: float, label: str) -> None:
        self.bound([(self._x_low, value), (self._x_low + self._x_span, value)], label)

    def figure(self) -> Figure:
        return Figure(self._title, HEIGHT, self._parts)


def growth_plot(by_size: Sequence[Sequence[float]], allowed: Sequence[Sequence[float]], limit: str) -> Figure:
    """Time by size, with both axes logarithmic, so that a power is a straight line."""
    points, line = ([(math.log10(size), seconds) for size, seconds in each] for each in (by_size, allowed))
    times = [seconds for _, seconds in (*points, *line)]
    ticks = {math.log10(size): f"{size:,}" for size, _ in by_size[::-1][:: math.ceil(len(by_size) / 8)]}
    plot = Plot((points[0][0], points[-1][0]), (min(times), max(times)), "size", "seconds per call", ticks)
    plot.line(points, "trend")
    plot.dots(points, "good")
    if line:
        plot.bound(line, limit)
    return plot.figure()


def heat_map(cells: Sequence[Sequence[float]], rows: int, columns: int) -> Figure:
    """A grid for ``rows`` by ``columns`` elements. A cell above 1 is outside the tolerance."""
    width, height = (WIDTH - _LEFT - _RIGHT) / len(cells[0]), min(24, 240 / len(cells))
    bottom = _TOP + height * len(cells)

    def square(row: int, column: int, cell: float) -> Shape:
        place = {"x": _LEFT + column * width, "y": _TOP + row * height, "width": width, "height": height}
        look = _STYLES["bad"] if cell > 1 else {**_STYLES["good"], "opacity": round(0.15 + 0.5 * cell, 2)}
        return Shape("rect", {**{name: round(value, 1) for name, value in place.items()}, **look})

    parts = [square(row, column, cell) for row, line in enumerate(cells) for column, cell in enumerate(line)]
    if rows > 1:
        parts += [
            _text(_LEFT - 6, _TOP + 10, "row 0", "end"),
            _text(_LEFT - 6, bottom, f"{rows - 1:,}", "end"),
        ]
    parts += [
        _text(_LEFT, bottom + 16, "column 0" if rows > 1 else "element 0", "start"),
        _text(WIDTH - _RIGHT, bottom + 16, f"{columns - 1:,}", "end"),
    ]
    return Figure("where the differences are", round(bottom + 24), parts)
