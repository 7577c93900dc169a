"""Hold what a bundle says to the form that the writer gives it."""

from typing import Any, TypeVar

import numpy as np

from ..arrays.libraries import Array

Kind = TypeVar("Kind")


def expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"expected {what}")


def exactly(kind: type[Kind], value: Any) -> Kind:
    """A stand-in will not do: a ``range`` in place of a list can be of any length."""
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def array_with(dimensions: int, value: Any) -> Array:
    array: Array = exactly(np.ndarray, value)
    expect(array.ndim == dimensions, f"an array of {dimensions} dimensions, not of shape {array.shape}")
    return array
