"""scipy's sparse arrays and matrices."""

from collections.abc import Mapping
from typing import Any

import scipy.sparse

from .libraries import Library

_COMPRESSED = ("csr", "csc", "bsr")


class SparseLibrary(Library):
    name = "scipy.sparse"
    types = (scipy.sparse.sparray, scipy.sparse.spmatrix)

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


LIBRARY = SparseLibrary()
