"""Python's own types, as a bundle spells them."""

import datetime
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple


class TextForm(NamedTuple):
    """The form of a type that its text restores exactly."""

    kind: type
    to_text: Callable[[Any], str]
    from_text: Callable[[str], object]


class ArgumentForm(NamedTuple):
    """The form of a type that is rebuilt from a few arguments."""

    kind: type
    to_arguments: Callable[[Any], list[Any]]
    argument_types: tuple[type, ...]  # With other types, such as a length for the bytes, the value could have any size.

    def accepts(self, arguments: list[Any]) -> bool:
        return len(arguments) == len(self.argument_types) and all(map(isinstance, arguments, self.argument_types))


def _fraction(text: str) -> Fraction:
    if not re.fullmatch(r"-?[0-9]+(/[0-9]+)?", text):  # Fraction would also work out an exponent.
        raise ValueError("expected a fraction such as 1/3")
    return Fraction(text)


def _in_fixed_order(items: Iterable[object]) -> list[Any]:
    return [sorted(items, key=repr)]  # The order of a set of strings differs from process to process.


TEXT_FORMS = {
    "float": TextForm(float, repr, float),
    "complex": TextForm(complex, repr, complex),
    "big int": TextForm(int, hex, lambda text: int(text, 16)),
    "bytes": TextForm(bytes, bytes.hex, bytes.fromhex),
    "path": TextForm(type(Path()), Path.as_posix, Path),
    "decimal": TextForm(Decimal, str, Decimal),
    "fraction": TextForm(Fraction, str, _fraction),
    "date": TextForm(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": TextForm(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": TextForm(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
}
ARGUMENT_FORMS = {
    "timedelta": ArgumentForm(
        datetime.timedelta, lambda value: [value.days, value.seconds, value.microseconds], (int, int, int)
    ),
    "slice": ArgumentForm(slice, lambda value: [value.start, value.stop, value.step], (object, object, object)),
    "range": ArgumentForm(range, lambda value: [value.start, value.stop, value.step], (int, int, int)),
    "set": ArgumentForm(set, _in_fixed_order, (list,)),
    "frozenset": ArgumentForm(frozenset, _in_fixed_order, (list,)),
    "bytearray": ArgumentForm(bytearray, lambda value: [bytes(value)], (bytes,)),
}


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
