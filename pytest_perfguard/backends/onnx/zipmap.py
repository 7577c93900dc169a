"""What ONNX's ZipMap operator returns: a list with one {label: probability} for each row."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ...arrays.libraries import Array
from ...arrays.nested import is_flat_list

_SUM_TOLERANCE = 1e-3  # Probabilities in float32 add up to 1 only within their rounding.


def _is_row(value: Any, labels: Collection[Hashable]) -> bool:
    return type(value) is dict and value.keys() == labels and set(map(type, value.values())) == {float}


def is_zipmap(value: Any) -> bool:
    if type(value) is not list or not value or type(value[0]) is not dict:
        return False
    labels = value[0].keys()
    return all(_is_row(row, labels) for row in value)


def is_list_of_rows(value: Any) -> bool:
    """Whether a list is one output, row by row as a ZipMap is, and not several outputs."""
    return isinstance(value, list) and bool(value) and (isinstance(value[0], dict) or is_flat_list(value[0]))


def labels_of(zipmap: Sequence[Mapping[Hashable, float]]) -> list[Hashable]:
    return list(zipmap[0])


def zipmap_matrix(zipmap: Sequence[Mapping[Hashable, float]], labels: Sequence[Hashable] | None = None) -> Array:
    """A matrix with a column for each label. It is float32 if the Python floats came from float32."""
    labels = labels or labels_of(zipmap)
    matrix = np.array([[row[label] for label in labels] for row in zipmap])
    # Round numbers are exact in float32 by chance, so only probabilities get its looser tolerance.
    if not (((matrix >= 0) & (matrix <= 1)).all() and np.allclose(matrix.sum(axis=1), 1, atol=_SUM_TOLERANCE)):
        return matrix
    narrow = matrix.astype(np.float32)
    return narrow if np.array_equal(narrow, matrix) else matrix
