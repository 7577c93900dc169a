"""What kind of elements an array holds, also where it holds them as objects."""

import datetime
from typing import Any

import numpy as np

from ..arrays.libraries import Array, imported_libraries
from ..arrays.nested import SCALARS
from .tolerance import is_float


def family_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "biu" or is_float(dtype) or dtype.name.startswith(("int", "uint")):
        return "numbers"
    return {"U": "text", "T": "text", "S": "bytes", "M": "dates", "m": "durations"}.get(dtype.kind, "objects")


def _from_objects(array: Array) -> Array:
    """An object array of plain numbers or dates in the dtype that holds them without loss."""
    items = array.reshape(-1).tolist()
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, float | complex | np.inexact) for kind in kinds):
        return np.array(items).reshape(array.shape)
    if kinds and all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        if all(abs(int(item)) < 2**53 for item in items if isinstance(item, int | np.integer)):
            return np.array(items).reshape(array.shape)
    elif kinds and all(issubclass(kind, datetime.date | datetime.timedelta) for kind in kinds):
        moments = np.array([_moment(item) for item in items])
        return moments.reshape(array.shape) if moments.dtype.kind in "Mm" else array
    return array


def _moment(item: Any) -> Any:
    """In UTC, if it has a time zone."""
    for library in imported_libraries():
        if (scalar := library.to_numpy_scalar(item)) is not None:
            return scalar
    if getattr(item, "tzinfo", None):
        item = item.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return np.timedelta64(item) if isinstance(item, datetime.timedelta) else np.datetime64(item)


def as_array(value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic) or type(value) in (bool, float, complex):
        array = np.asarray(value)
    else:
        array = np.empty((), object)
        array[()] = value
    return _from_objects(array) if array.dtype.kind == "O" else array


def is_missing(item: Any) -> bool:
    if type(item) in SCALARS:
        return item is None
    return any(library.is_missing(item) for library in imported_libraries())
