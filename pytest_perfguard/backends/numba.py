"""numba, whose parallel loops have a pool of threads of their own."""

import contextlib
from collections.abc import Iterator

import numba

from ..arrays.libraries import Library


class NumbaLibrary(Library):
    name = "numba"

    @contextlib.contextmanager
    def limit_threads(self, threads: int) -> Iterator[None]:
        before = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # It refuses more than its pool has.
        try:
            yield
        finally:
            numba.set_num_threads(before)


LIBRARY = NumbaLibrary()
