"""scipy's sparse arrays and matrices."""

import scipy.sparse

from .libraries import Library


class SparseLibrary(Library):
    name = "scipy.sparse"
    types = (scipy.sparse.sparray, scipy.sparse.spmatrix)


LIBRARY = SparseLibrary()
