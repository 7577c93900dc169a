"""Tables as inputs and outputs of checks: copies, changes, varied inputs, batches and bundles."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from helpers import batch_vs_loop, compare, load, passes
from table_samples import COLUMNS, LIBRARIES, table_of

from pytest_perfguard import PerfguardError, PerfguardFailure, diff
from pytest_perfguard import compare as raising_compare

every_library = pytest.mark.parametrize("library", LIBRARIES)
SALES = {"id": [1, 2, 3, 4], "city": ["a", "b", None, "a"], "x": [1.5, 3.25, None, 2.125]}


def with_column(make):
    return lambda table: nw.from_native(table).with_columns(y=make(nw.col("x"))).to_native()


@every_library
def test_post_and_check_get_the_table_itself(library):
    table, seen = table_of(library, COLUMNS), []
    passes(lambda t: t, lambda t: t, table, post=lambda t: seen.append(type(t)) or t)
    passes(lambda t: t, lambda t: t, table, check=lambda a, b: seen.extend([type(a), type(b)]) or True)
    assert set(seen) == {type(table)}


@every_library
def test_vary_changes_floats_and_keeps_the_rest(library):
    table, seen = table_of(library, SALES), []
    passes(lambda t: seen.append(t) or t, lambda t: t, table, vary=True)
    assert {str(nw.from_native(each).schema) for each in seen} == {str(nw.from_native(table).schema)}
    assert len(set(map(len, seen))) > 2
    assert compare(with_column(lambda x: x.abs()), with_column(lambda x: x), table, vary=True).kind == "mismatch"


@every_library
def test_batch_vs_loop_takes_rows(library):
    table = table_of(library, SALES)
    assert batch_vs_loop(with_column(lambda x: 2 * x), table).kind == "pass"
    assert batch_vs_loop(with_column(lambda x: x - x.mean()), table).kind == "mismatch"


@pytest.mark.parametrize("library", ["pandas", "polars", "Arrow"])
def test_a_loop_gets_each_row_by_name(library):
    def doubled(table):
        return 2 * np.asarray(table["id"])

    assert batch_vs_loop(doubled, table_of(library, SALES), loop=lambda row: 2 * row["id"]).kind == "pass"


@pytest.mark.parametrize("column", [pl.Series([1.0, 2.0]), pa.array([1.0, 2.0]), pa.chunked_array([[1.0], [2.0]])])
def test_a_single_column_is_a_batch(column):
    assert batch_vs_loop(lambda each: each, column).kind == "pass"


def test_rows_that_each_make_a_new_frame_join_without_their_indexes():
    assert batch_vs_loop(lambda t: pd.DataFrame({"y": t["x"].to_numpy()}), pd.DataFrame(SALES)).kind == "pass"


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_changed_table_is_named_by_its_column_and_the_users_stays(library):
    def clobbers(sales):
        if library == "pandas":
            sales.loc[0, "x"] = 9.0
        else:
            sales[0, "x"] = 9.0
        return 1

    table = table_of(library, SALES)
    with pytest.raises(PerfguardFailure, match=r"it changes sales\.x,"):
        raising_compare(lambda sales: 1, clobbers, table)
    assert diff(table, table_of(library, SALES))


def test_a_list_in_a_cell_is_copied_too():
    table = pd.DataFrame({"tags": [[1], [2]]})
    assert compare(lambda t: 1, lambda t: t["tags"][0].append(5) or 1, table).kind == "mismatch"
    assert table["tags"][0] == [1]


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("wrap", [pl.Series, pa.array, lambda x: pl.DataFrame({"x": x}), lambda x: pa.table({"x": x})])
def test_a_table_that_views_a_reused_buffer_is_frozen(wrap, rows):
    buffer = np.zeros(rows)

    def writing(value):
        return lambda: buffer.fill(value) or wrap(buffer)

    assert compare(writing(1), writing(2)).kind == "mismatch"


@pytest.mark.parametrize("library", ["polars", "Arrow", "pandas on Arrow"])
def test_a_bundle_holds_every_type_without_pickle(round_trip, library):
    table = table_of(library, COLUMNS)
    back = round_trip(table)
    assert type(back) is type(table) and diff(table, back)
    assert nw.from_native(back).schema == nw.from_native(table).schema


@pytest.mark.parametrize(
    "value",
    [
        pl.Series("e", np.eye(3, dtype=np.float32)),
        pl.Series(["b", None], dtype=pl.Enum(["b", "a"])),
        pl.DataFrame({"none": [None, None], "nan": [np.nan, None], "one": [1, 1]}),
        pa.array(["a", None], pa.string_view()),
        pa.chunked_array([[1], [2]], pa.int8()),
        pa.record_batch({"a": [1.0]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bundle_keeps_the_kind_of_table(round_trip, value):
    back = round_trip(value)
    assert type(back) is type(value) and diff(value, back)
    assert all(getattr(back, name, None) == getattr(value, name, None) for name in ("dtype", "type", "schema", "name"))


def test_a_bundle_keeps_intervals(round_trip):
    bins = pd.cut(pd.Series([1.0, 5.0, None]), [0, 2, 9])
    table = pd.DataFrame({"bin": bins, "plain": bins.astype("interval[float64]")}).set_index("bin", drop=False)
    pd.testing.assert_frame_equal(round_trip(table), table)


def test_strict_dtypes_go_by_column():
    def cast(dtype):
        return lambda table: pl.from_pandas(table).cast({"city": dtype})

    table = pd.DataFrame(SALES)
    passes(lambda t: t, cast(pl.String), table, strict=["dtype"])
    assert compare(lambda t: t, cast(pl.Categorical), table, strict=["dtype"]).kind == "mismatch"


EYE = scipy.sparse.eye_array(3, format="csr")


def test_torch_gets_sparse_arrays_and_columns_as_tensors():
    for value in (EYE, pd.Series([1.0]), pl.Series([1.0]), pa.array([1.0])):
        passes(lambda a: a, load("torch", lambda a: torch.mul(a, 1)), value)


@pytest.mark.parametrize(
    ("backend", "value"),
    [
        ("jax", EYE),
        ("torch", pd.DataFrame({"a": [1.0]})),
        ("torch", pl.Series(["a"])),
        ("torch", np.array([1], "datetime64[D]")),
    ],
)
def test_what_a_backend_cannot_take_is_refused(backend, value):
    with pytest.raises(PerfguardError, match=f"the {backend} backend cannot take"):
        compare(lambda a: a, load(backend, lambda a: a), value)


@pytest.mark.parametrize("value", [EYE, pl.DataFrame(SALES)], ids=["sparse", "a frame"])
def test_numpy_takes_them_as_they_are(value):
    passes(lambda a: a, load("numpy", lambda a: a), value, strict=True)
