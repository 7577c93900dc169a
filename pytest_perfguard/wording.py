"""Small helpers that keep messages alike."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterable, Sequence

from .redaction import without_secrets


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    import difflib

    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def brief(value: object, width: int = 60) -> str:
    """A one-line ``repr``. Secrets go first, since one that has been cut short cannot be recognised."""
    text = " ".join(without_secrets(repr(value)).split())
    return text if len(text) <= width else text[: width - 3] + "..."


def error_line(error: BaseException) -> str:
    lines = without_secrets(str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def quoted(path: str) -> str:
    """Give a path or a test's id as one argument of a command."""
    if os.name == "nt":
        return subprocess.list2cmdline([path])
    return shlex.quote(re.sub("^-", "./-", path))  # It must not be taken for a flag.


def readable(test: str) -> str:
    """Give a test's id as the user wrote it. pytest escapes all but ASCII in its parameters."""

    def unescaped(match: re.Match[str]) -> str:
        letter = chr(int(match[0][2:], 16)) if len(match[0]) > 2 else "\\"
        return letter if letter.isprintable() else match[0]

    name, bracket, parameters = test.partition("[")
    return name + bracket + re.sub(r"\\(\\|x[89a-f][0-9a-f]|u[0-9a-f]{4}|U000[0-9a-f]{5})", unescaped, parameters)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Collection[object], most: int = 6) -> str:
    shown = ", ".join(str(item) for item, _ in zip(items, range(most), strict=False))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds / 1e-9)} ns"


def times(ratio: float) -> str:
    return f"{_three_digits(ratio)}x"


def confidence(alpha: float) -> str:
    """Of an interval with ``alpha`` at each end."""
    return f"{100 * (1 - 2 * alpha):.6g}%"


def size_in_bytes(size: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{_three_digits(size / factor)} {unit}"
    return f"{size:.0f} B"


def round_up(number: float) -> float:
    """The next number above with two significant digits, so that advice still holds when typed."""
    if not 1e-300 < number < 1e300:
        return number if number <= 0 or number >= 1e300 else 1e-300
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number * 1.0001 / step) + 1) * step:.1e}")


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned lines. The first row is the header, and columns with nothing under it are dropped."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in zip(*columns, strict=True)
    ]
