"""How much memory reading a bundle may take, so that a small one cannot ask for a lot."""

import json
import math
import os
from collections import Counter
from typing import Any

from ..wording import size_in_bytes

FOR_ANY_BUNDLE = 2**29  # Reading may take FOR_ANY_BUNDLE + _FOR_EACH_BYTE * the bundle's size.
_FOR_EACH_BYTE = 32  # This leaves room for packed values, such as lists of numbers, to grow when they are read.
# Parsed JSON takes about this many bytes for each list or dict and each item, and at most the last for each byte.
_PER_CONTAINER, _PER_ITEM, _PER_JSON_BYTE = 80, 16, 24
_FOR_A_BUNDLE = "a bundle of this size may use; if you trust it, unzip it or replay it with --trust"


class Names:
    """Counts the names under which each file was met. Beyond its hard links, they are spellings of one path."""

    def __init__(self) -> None:
        self._met: Counter[tuple[int, int]] = Counter()

    def is_new(self, status: os.stat_result) -> bool:
        self._met[status.st_dev, status.st_ino] += 1
        return not status.st_ino or self._met[status.st_dev, status.st_ino] <= max(status.st_nlink, 1)


class Allowance:
    """The first copy of each file is free. Work that is slow, and not large, is counted as bytes too."""

    def __init__(self, size: float = math.inf, advice: str = _FOR_A_BUNDLE) -> None:
        self._whole = self._left = FOR_ANY_BUNDLE + _FOR_EACH_BYTE * size
        self._advice = advice
        self._names = Names()

    def try_to_spend(self, size: int) -> bool:
        if not 0 <= size <= self._left:
            return False
        self._left -= size
        return True

    def spend(self, size: int, what: str) -> None:
        if not self.try_to_spend(size):
            raise ValueError(f"{what} would take it past the {size_in_bytes(self._whole)} that {self._advice}")

    def spend_on_file(self, status: os.stat_result) -> None:
        if not self._names.is_new(status):
            self.spend(status.st_size, "one file under many names")

    def parse_json(self, text: bytes) -> Any:
        """A zip can hold a thousand times its size in brackets, and each becomes an object."""
        objects = _PER_CONTAINER * (text.count(b"[") + text.count(b"{")) + _PER_ITEM * text.count(b",")
        self.spend(min(objects, _PER_JSON_BYTE * len(text)), "its JSON")  # Brackets in strings cost nothing.
        return json.loads(text)  # From bytes, json detects a BOM and UTF-16.
