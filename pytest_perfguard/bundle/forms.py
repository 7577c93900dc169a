"""Python's own types, as a bundle spells them."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

# Types that their text restores exactly.
TEXT_FORMS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "big int": (int, hex, lambda text: int(text, 16)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "path": (type(Path()), Path.as_posix, Path),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
}
# Types that are rebuilt from a few arguments.
ARGUMENT_FORMS: dict[str, tuple[type, Callable[[Any], list[Any]]]] = {
    "timedelta": (datetime.timedelta, lambda value: [value.days, value.seconds, value.microseconds]),
    "slice": (slice, lambda value: [value.start, value.stop, value.step]),
    "range": (range, lambda value: [value.start, value.stop, value.step]),
    "set": (set, lambda value: [list(value)]),
    "frozenset": (frozenset, lambda value: [list(value)]),
    "bytearray": (bytearray, lambda value: [bytes(value)]),
}


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
