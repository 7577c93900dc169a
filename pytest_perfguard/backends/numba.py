"""numba, whose parallel loops have a pool of threads of their own."""

import contextlib

import numba

from ..arrays.libraries import Library, with_threads


class NumbaLibrary(Library):
    name = "numba"

    def limit_threads(self, threads: int) -> contextlib.AbstractContextManager[object]:
        threads = min(threads, numba.config.NUMBA_NUM_THREADS)  # It refuses more than its pool has.
        return with_threads(numba.set_num_threads, threads, afterwards=numba.get_num_threads())


LIBRARY = NumbaLibrary()
