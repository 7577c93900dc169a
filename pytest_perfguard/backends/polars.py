"""polars, whose lazy frames have not run yet. Its other values convert through numpy's protocol."""

from typing import Any

import polars

from ..arrays.libraries import Library


class PolarsLibrary(Library):
    name = "polars"

    def is_lazy(self, value: Any) -> bool:
        return isinstance(value, polars.LazyFrame)


LIBRARY = PolarsLibrary()
