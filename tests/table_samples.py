"""Tables that several test files share."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa

MIXED = pd.DataFrame(
    {
        "count": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["x", "y"]),
        "name": ["p", None],
        "when": pd.to_datetime(["2030-01-01", "2030-01-02"], utc=True),
    }
)

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(types_mapper=_NULLABLE.get),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "Arrow": lambda table: table,
}
_NOON = dt.datetime(2030, 1, 1, 12)
# Each has two values that lie near each other, and then a null.
COLUMNS = {
    name: pa.array([*values, None], dtype)
    for name, (values, dtype) in {
        "id": ([2**60, 2**60 + 1], pa.int64()),
        "price": ([1.5, 1.501], pa.float32()),
        "paid": ([True, False], None),
        "name": (["é", "e"], pa.large_string()),
        "kind": (["x", "y"], pa.dictionary(pa.int32(), pa.string())),
        "raw": ([b"a", b"a\0"], None),
        "amount": ([Decimal("1.10"), Decimal("1.11")], None),
        "day": ([_NOON.date(), dt.date(2030, 1, 2)], None),
        "moment": ([10**18, 10**18 + 1], pa.timestamp("ns")),
        "zoned": ([_NOON, _NOON.replace(second=1)], pa.timestamp("us", "Asia/Tokyo")),
        "span": ([dt.timedelta(1), dt.timedelta(1, 1)], None),
        "clock": ([dt.time(1), dt.time(1, 0, 1)], None),
        "items": ([[1, 2], [1, 3]], None),
        "words": ([["a"], ["a", "b"]], None),
        "point": ([{"x": 1.0, "y": "a"}, {"x": 1.0, "y": "b"}], None),
    }.items()
}


def table_of(library, columns):
    return LIBRARIES[library](pa.table(columns))
