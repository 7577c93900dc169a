"""scipy's sparse arrays and matrices. Other libraries' sparse values also take this form on the host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays.libraries import Array, RowIndex, SparseLibrary, expect, index_along
from ..errors import PerfguardError

try:
    import scipy.sparse
except ImportError as error:
    raise PerfguardError("sparse arrays need scipy, which cannot be imported: pip install scipy") from error

_COMPRESSED = ("csr", "csc", "bsr")
_BY_COORDINATES = ("coo", "dok", "lil", "dia")
_BYTES_PER_LIL_ROW = 128  # Each row has two Python lists.


def _check_packed(arrays: Any, shape: Any, stored: str) -> None:
    """scipy takes many other forms, for which it allocates by the shape."""
    expect(type(shape) is tuple and all(type(length) is int for length in shape), "whole numbers as a sparse shape")
    expect(type(arrays) is tuple and len(arrays) == (2 if stored == "coo" else 3), f"the arrays of the {stored} format")
    data, indices = arrays[0], arrays[1] if stored == "coo" else arrays[1:]
    is_data = type(data) is np.ndarray and data.ndim == (3 if stored == "bsr" else 1)
    expect(is_data and type(indices) is tuple, f"the data of the {stored} format")
    are_flat = all(type(each) is np.ndarray and each.ndim == 1 and each.dtype.kind in "iu" for each in indices)
    expect(are_flat, "flat arrays of whole numbers as sparse indices")


class ScipySparseLibrary(SparseLibrary):
    name = "scipy.sparse"
    types = (scipy.sparse.sparray, scipy.sparse.spmatrix)

    def entries(self, value: Any) -> tuple[Array, Array]:
        coo = value.tocoo(copy=True)
        coo.sum_duplicates()
        return np.stack(coo.coords), coo.data

    def to_dense(self, value: Any) -> Array:
        return np.asarray(value.toarray())

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        return index_along(value.tocsr(), index, axis)  # Not every format can be indexed.

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        matrices = [part.reshape(1, -1) if part.ndim == 1 else part for part in parts]
        return scipy.sparse.vstack(matrices) if axis in (0, -2) else scipy.sparse.hstack(matrices)

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        coo = value.tocoo(copy=True)
        coo.data = change(coo.data)
        return coo.asformat(value.format)

    def pack(self, value: Any) -> dict[str, Any]:
        if value.format in _COMPRESSED:
            arrays = value.data, value.indices, value.indptr
        else:
            coo = value.tocoo()
            arrays = coo.data, tuple(coo.coords)  # type: ignore[assignment]
        kind = "array" if isinstance(value, scipy.sparse.sparray) else "matrix"
        return {"format": value.format, "kind": kind, "shape": value.shape, "arrays": arrays}

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        if parts["format"] == "lil":
            expect(type(parts["shape"][0]) is int, "a whole number of rows")
            return int(parts["shape"][0] * _BYTES_PER_LIL_ROW)
        if parts["format"] == "dia":  # Each diagonal in use is stored in full.
            data, (rows, columns) = parts["arrays"]
            expect(all(type(each) is np.ndarray and each.ndim == 1 for each in (data, rows, columns)), "flat arrays")
            expect(rows.dtype.kind == columns.dtype.kind == "i", "whole numbers as coordinates")
            diagonals = np.unique(columns.astype(np.int64) - rows)
            return int(len(diagonals) * (int(columns.max(initial=0)) + 1) * data.itemsize)
        return 0

    def cheaper_parts(self, parts: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**parts, "format": "coo"}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        expect(parts["format"] in _COMPRESSED + _BY_COORDINATES, "a sparse format")  # asformat also takes "dense".
        stored = parts["format"] if parts["format"] in _COMPRESSED else "coo"
        kind = getattr(scipy.sparse, f"{stored}_{'array' if parts['kind'] == 'array' else 'matrix'}")
        _check_packed(parts["arrays"], parts["shape"], stored)
        value = kind(parts["arrays"], shape=parts["shape"])
        if stored in _COMPRESSED:
            value.check_format()  # scipy's kernels trust the indices.
        return value.asformat(parts["format"])


LIBRARY = ScipySparseLibrary()
