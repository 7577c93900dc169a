"""Python's own types, as a bundle spells them."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple


class TextForm(NamedTuple):
    """For a type that its text restores exactly."""

    kind: type
    to_text: Callable[[Any], str]
    from_text: Callable[[str], object]


class ArgumentForm(NamedTuple):
    """For a type that is rebuilt from a few arguments."""

    kind: type
    to_arguments: Callable[[Any], list[Any]]


TEXT_FORMS = {
    "float": TextForm(float, repr, float),
    "complex": TextForm(complex, repr, complex),
    "big int": TextForm(int, hex, lambda text: int(text, 16)),
    "bytes": TextForm(bytes, bytes.hex, bytes.fromhex),
    "path": TextForm(type(Path()), Path.as_posix, Path),
    "decimal": TextForm(Decimal, str, Decimal),
    "fraction": TextForm(Fraction, str, Fraction),
    "date": TextForm(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": TextForm(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": TextForm(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
}
ARGUMENT_FORMS = {
    "timedelta": ArgumentForm(datetime.timedelta, lambda value: [value.days, value.seconds, value.microseconds]),
    "slice": ArgumentForm(slice, lambda value: [value.start, value.stop, value.step]),
    "range": ArgumentForm(range, lambda value: [value.start, value.stop, value.step]),
    "set": ArgumentForm(set, lambda value: [list(value)]),
    "frozenset": ArgumentForm(frozenset, lambda value: [list(value)]),
    "bytearray": ArgumentForm(bytearray, lambda value: [bytes(value)]),
}


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
