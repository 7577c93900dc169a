"""What it costs to unpack a library's value, where a number in its parts says so and not the size of a file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays.libraries import sparse_library_of
from .refusals import exactly, expect

_TWO_LISTS = 128  # for each row of a LIL matrix
_HASHED_LABEL = 64


def _sparse_cost(parts: Mapping[str, Any]) -> int:
    if parts["format"] == "lil":
        return exactly(int, parts["shape"][0]) * _TWO_LISTS
    if parts["format"] == "dia":
        data, (rows, columns) = parts["arrays"]
        expect(all(type(each) is np.ndarray and each.ndim == 1 for each in (data, rows, columns)), "flat arrays")
        expect(rows.dtype.kind == columns.dtype.kind == "i", "whole numbers as coordinates")
        diagonals = np.unique(columns.astype(np.int64) - rows)
        return int(len(diagonals) * (int(columns.max(initial=0)) + 1) * data.itemsize)
    return 0


def _torch_cost(parts: Mapping[str, Any]) -> int:
    """A compressed layout has a pointer for each row or column."""
    if parts["layout"] not in ("sparse_csr", "sparse_csc"):
        return 0
    *batch, rows, columns = parts["host"].shape
    lines = rows if parts["layout"] == "sparse_csr" else columns
    return int(8 * math.prod(max(length, 1) for length in batch) * (lines + 1))


def _pandas_cost(parts: Mapping[str, Any]) -> int:
    """A range is free until it serves as a level, whose labels are all hashed."""
    exactly(list, parts.get("frame", []))
    levels = exactly(list, parts.get("levels", []))
    return sum(len(level) * _HASHED_LABEL for level in levels if hasattr(level, "step"))


_COSTS = {"scipy.sparse": _sparse_cost, "torch": _torch_cost, "pandas": _pandas_cost}


def cost_of_unpacking(library: str, parts: Mapping[str, Any]) -> int:
    if "host" in parts:
        is_array = type(parts["host"]) is np.ndarray or sparse_library_of(parts["host"])
        expect(is_array, "a dense or sparse array as the host value")
    return _COSTS[library](parts) if library in _COSTS else 0


def cheaper_parts(library: str, parts: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The same elements by their coordinates, if the value is sparse."""
    if library == "scipy.sparse":
        return {**parts, "format": "coo"}
    return {**parts, "layout": "sparse_coo"} if library == "torch" else None
