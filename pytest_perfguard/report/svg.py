"""Small SVG plots, with no script and no dependency."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

PALETTE = ("#1570ef", "#e04f16", "#099250", "#7839ee", "#c11574", "#667085", "#a15c07")
WIDTH, HEIGHT = 720, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 16, 12, 44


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
            f'<g transform="translate(12 {middle}) rotate(-90)">{_text(0, 0, y_title)}</g>',
        ]
        for value, label in self._y_ticks():
            y = self._y(value)
            self._parts += [
                f'<path class="grid" d="M{_LEFT} {y:.1f}H{WIDTH - _RIGHT}"/>',
                _text(_LEFT - 6, y + 4, label, "end"),
            ]
        even = (round(self._x_low + self._x_span * step / 4) for step in range(5))
        for value, label in (x_ticks or {value: f"{value:,}" for value in even}).items():
            anchor = "end" if value >= x_range[1] else "middle"
            self._parts.append(_text(self._x(value), HEIGHT - _BOTTOM + 16, label, anchor))

    def _y_ticks(self) -> list[tuple[float, str]]:
        span = self._high - self._low
        if span > 2:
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
        end = f"><title>{escape(title)}</title></circle>" if title else "/>"
        self._parts += [
            f'<circle class="{style}" cx="{self._x(x):.1f}" cy="{self._y(y):.1f}" r="3"{end}' for x, y in points
        ]

    def mark(self, value: float, label: str) -> None:
        x = self._x(value)
        is_left = x < WIDTH / 2
        self._parts += [
            f'<path class="limit" d="M{x:.1f} {_TOP}V{HEIGHT - _BOTTOM}"/>',
            _text(x + (6 if is_left else -6), HEIGHT / 2, label, "start" if is_left else "end"),
        ]

    def line(self, points: Sequence[tuple[float, float]], style: str) -> None:
        path = "L".join(f"{self._x(x):.1f} {self._y(y):.1f}" for x, y in points)
        self._parts.append(f'<path class="{style}" fill="none" d="M{path}"/>')

    def level(self, value: float, label: str) -> None:
        y = self._y(value)
        self._parts += [
            f'<path class="limit" d="M{_LEFT} {y:.1f}H{WIDTH - _RIGHT}"/>',
            _text(WIDTH - _RIGHT, y + 15 if y < 30 else y - 5, label, "end"),
        ]

    def __str__(self) -> str:
        return _svg(self._title, HEIGHT, self._parts)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(title: str, height: float, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {WIDTH} {height:.0f}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def growth_plot(by_size: Sequence[Sequence[float]]) -> str:
    """Time by size, with both axes logarithmic, so that a power is a straight line."""
    points = [(math.log10(size), seconds) for size, seconds in by_size]
    times = [seconds for _, seconds in points]
    ticks = {math.log10(size): f"{size:,}" for size, _ in by_size[::-1][:: math.ceil(len(by_size) / 8)]}
    plot = Plot((points[0][0], points[-1][0]), (min(times), max(times)), "size", "seconds per call", ticks)
    plot.line(points, "trend")
    plot.dots(points, "good")
    return str(plot)


def heat_map(cells: Sequence[Sequence[float]], rows: int, columns: int) -> str:
    """A grid for ``rows`` by ``columns`` elements. A cell above 1 is outside the tolerance."""
    width, height = (WIDTH - _LEFT - _RIGHT) / len(cells[0]), min(24, 240 / len(cells))
    bottom = _TOP + height * len(cells)
    parts = [
        f'<rect class="{"bad" if cell > 1 else "good"}" x="{_LEFT + column * width:.1f}" y="{_TOP + row * height:.1f}" '
        f'width="{width:.1f}" height="{height:.1f}" opacity="{1 if cell > 1 else 0.15 + 0.5 * cell:.2f}"/>'
        for row, line in enumerate(cells)
        for column, cell in enumerate(line)
    ]
    if rows > 1:
        parts += [
            _text(_LEFT - 6, _TOP + 10, "row 0", "end"),
            _text(_LEFT - 6, bottom, f"{rows - 1:,}", "end"),
        ]
    parts += [
        _text(_LEFT, bottom + 16, "column 0" if rows > 1 else "element 0", "start"),
        _text(WIDTH - _RIGHT, bottom + 16, f"{columns - 1:,}", "end"),
    ]
    return _svg("where the differences are", bottom + 24, parts)


class Mark(NamedTuple):
    value: float
    low: float
    high: float
    limit: float | None
    colour: str


def interval_plot(rows: Sequence[tuple[str, Sequence[Mark]]]) -> str:
    """Ratios on a logarithmic axis, one line for each label."""
    numbers = [number for _, marks in rows for mark in marks for number in mark[:4] if number and math.isfinite(number)]
    low, high = math.log(min([1, *numbers]) / 1.15), math.log(max([1, *numbers]) * 1.15)
    longest = 56
    left = 16 + 6.2 * min(longest, max(len(label) for label, _ in rows))

    def x(value: float) -> float:
        share = (math.log(value) - low) / (high - low) if value > 0 else 0
        return left + min(max(share, 0), 1) * (WIDTH - left - _RIGHT)

    parts, y = [], 24.0
    for label, marks in rows:
        short = label if len(label) <= longest else f"{label[: longest // 2 - 2]}...{label[-longest // 2 + 1 :]}"
        parts.append(_text(left - 8, y + 5 * len(marks) + 3, short, "end"))
        for mark in marks:
            y += 5
            parts.append(
                f'<path stroke="{mark.colour}" stroke-width="2" d="M{x(mark.low):.1f} {y}H{x(mark.high):.1f}"/>'
            )
            parts.append(f'<circle fill="{mark.colour}" cx="{x(mark.value):.1f}" cy="{y}" r="3.5"/>')
            if mark.limit:
                parts.append(f'<path stroke="#000" stroke-width="2" d="M{x(mark.limit):.1f} {y - 5}v10"/>')
            y += 5
        y += 8
    steps = (1,) if high - low > 5 else (1, 2, 5) if high - low > 1.5 else (1, 1.2, 1.5, 2, 3, 5, 7, 8.5)
    powers = range(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
    ticks = [step * 10.0**power for power in powers for step in steps if low <= math.log(step * 10.0**power) <= high]
    axis = [f'<path class="grid" d="M{x(tick):.1f} 18V{y}"/>{_text(x(tick), 12, f"{tick:g}x")}' for tick in ticks]
    return _svg("speedups with their intervals and limits", y, [*axis, *parts])
