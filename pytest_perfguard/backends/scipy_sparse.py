"""scipy's sparse arrays and matrices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ..arrays.libraries import Array, RowIndex, SparseLibrary, index_along

_COMPRESSED = ("csr", "csc", "bsr")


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
        return index_along(value.tocsr(), index, axis)  # not every format can be indexed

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

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        stored = parts["format"] if parts["format"] in _COMPRESSED else "coo"
        kind = getattr(scipy.sparse, f"{stored}_{'array' if parts['kind'] == 'array' else 'matrix'}")
        value = kind(parts["arrays"], shape=parts["shape"])
        if stored in _COMPRESSED:
            value.check_format()  # scipy's kernels trust the indices
        return value.asformat(parts["format"])


LIBRARY = ScipySparseLibrary()
