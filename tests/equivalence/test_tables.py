"""Tables of pandas, polars and Arrow against each other. The expected verdicts are model-labelled."""

import datetime as dt
import itertools
import re
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from table_samples import COLUMNS, LIBRARIES, table_of

from pytest_perfguard import PerfguardError, diff

every_pair = pytest.mark.parametrize(("one", "other"), list(itertools.product(LIBRARIES, repeat=2)))
NAN, NOON = float("nan"), dt.datetime(2030, 1, 1, 12)


@every_pair
def test_every_type_equals_itself_in_any_order_of_columns(one, other):
    found = diff(table_of(one, COLUMNS), table_of(other, dict(reversed(COLUMNS.items()))))
    assert found, str(found)


@every_pair
@pytest.mark.parametrize("name", COLUMNS)
def test_another_value_or_a_null_differs_in_every_type(one, other, name):
    column = COLUMNS[name]
    for rows in ([0, 0, 2], [0, 2, 2], [0, 1, 1]):  # The last row is null.
        found = diff(table_of(one, COLUMNS), table_of(other, {**COLUMNS, name: column.take(rows)}))
        assert not found and re.search(rf"^  {name}\S* .*(1 of|not compared|  1$)", str(found), re.M), str(found)


@every_pair
def test_swapped_names_differ(one, other):
    assert not diff(table_of(one, {"lo": [1.0], "hi": [3.0]}), table_of(other, {"hi": [1.0], "lo": [3.0]}))


@every_pair
def test_each_column_has_the_tolerance_of_its_own_type(one, other):
    def agree(values, dtype, factor):
        tables = ({"big": [1e9, 2e9, 3e9], "x": pa.array(values * each, dtype)} for each in (1, factor))
        return diff(*map(table_of, (one, other), tables)).ok

    values = np.array([1.0, 2.0, 3.0])
    assert agree(values, pa.float32(), 1 + 1e-6) and not agree(values, pa.float64(), 1 + 1e-6)


@every_pair
def test_rounding_in_lists_and_fields_passes(one, other):
    def table(library, error):
        lists = pa.array([[1 + error, 2], [], None], pa.list_(pa.float32()))
        return table_of(library, {"lists": lists, "fields": [{"a": 1.0 + error**2}] * 3})

    assert diff(table(one, 0), table(other, 1e-6))
    assert not diff(table(one, 0), table(other, 1e-2))


@every_pair
def test_only_pandas_takes_a_null_for_a_nan(one, other):
    found = diff(table_of(one, {"x": [1.0, None]}), table_of(other, {"x": [1.0, NAN]}))
    assert found.ok == any("pandas" in name for name in (one, other))
    assert found or re.search(r"\[1\] +null +nan", str(found))


@every_pair
def test_a_time_zone_may_be_another_but_not_missing(one, other):
    def table(library, zone):
        return table_of(library, {"t": pa.array([NOON], pa.timestamp("us")).cast(pa.timestamp("us", zone))})

    assert diff(table(one, "UTC"), table(other, "Asia/Tokyo"))
    assert "only one side has a time zone" in str(diff(table(one, "UTC"), table(other, None)))


EQUAL = {
    "integers that a join made floats": (pd.DataFrame({"k": [1, NAN]}), pl.DataFrame({"k": [1, None]})),
    "booleans that a join made objects": (pd.DataFrame({"k": [True, NAN]}), pl.DataFrame({"k": [True, None]})),
    "dates as objects": (pd.Series([NOON.date(), None]), pl.Series([NOON.replace(hour=0), None])),
    "categories and text": (pd.Series(["b", "a", None], dtype="category"), pl.Series(["b", "a", None])),
    "categories of numbers": (pd.Series([2, 1, None], dtype="category"), pa.array([2, 1, None])),
    "other sets of categories": (pl.Series(["a"], dtype=pl.Enum(["a", "b"])), pl.Series(["a"], dtype=pl.Enum(["a"]))),
    "text as objects": (pd.Series(["a", None], dtype=object), pl.Series(["a", None])),
    "Python's lists": (pd.Series([[1, 2], [], None, [None]]), pl.Series([[1, 2], [], None, [None]])),
    "lists of lists": (pl.Series([[[1.0], []], [[2.0, 3.0]]]), pd.Series([[[1.0], []], [[2.0, 3.0]]])),
    "lists and a matrix": (pl.Series(np.eye(3)), np.eye(3)),
    "lists and lists": (pa.array([[1], [2, 3]]), [[1], [2, 3]]),
    "nulls and a list": (pl.Series([1, None]), [1, None]),
    "nulls and NaN in an array": (pl.Series([1.0, None]), np.array([1.0, NAN])),
    "a column with no type": (pl.DataFrame({"a": [None], "b": [1]}), pd.DataFrame({"a": [NAN], "b": [1]})),
    "names that are numbers": (pd.DataFrame(np.eye(2)), pl.from_pandas(pd.DataFrame(np.eye(2)))),
    "an unnamed index": (pd.DataFrame({"a": [1, 2]}, [7, 3]), pl.DataFrame({"a": [1, 2]})),
    "a named index": (pd.DataFrame({"k": ["x"], "a": [1]}).set_index("k"), pl.DataFrame({"a": [1], "k": ["x"]})),
    "an index that is a column too": (pd.DataFrame({"k": [1]}).set_index("k", drop=False), pa.table({"k": [1]})),
    "a grouped series": (pd.Series([5, 6], name="a").rename_axis("k"), pl.DataFrame({"k": [0, 1], "a": [5, 6]})),
    "the sizes of groups": (pd.Series([5, 6]).rename_axis("k"), pl.DataFrame({"k": [0, 1], "len": [5, 6]})),
    "records": (pl.DataFrame({"a": [1.0], "b": [2.0]}), [{"b": 2.0, "a": 1.0}]),
    "a batch of records": (pa.record_batch({"a": [1], "b": ["x"]}), pl.DataFrame({"a": [1], "b": ["x"]})),
    "chunks": (pa.chunked_array([["a"], ["b", "c"]]), pa.chunked_array([["a", "b"], ["c"]])),
    "periods": (pd.Series(pd.period_range("2030", periods=2, freq="M")),) * 2,
    "complex numbers": (pd.Series([1j], dtype="complex64"), pd.Series([1.000001j], dtype="complex64")),
    "sparse columns": (pd.get_dummies(["a", "b"], sparse=True), pd.get_dummies(["a", "b"])),
    "the mean of each column": (pd.Series({"a": 1.5, "b": 2.0}), pl.DataFrame({"b": [2.0], "a": [1.5]})),
    "no rows": (pl.DataFrame(schema={"a": pl.String}), pd.DataFrame({"a": pd.array([], "str")})),
}
DIFFERENT = {
    "a key in the index": (pd.DataFrame({"k": ["x"], "a": [1]}).set_index("k"), pl.DataFrame({"a": [1], "k": ["y"]})),
    "a key that is left out": (pd.DataFrame({"k": ["x"], "a": [1]}).set_index("k"), pl.DataFrame({"a": [1]})),
    "two indexes": (pd.DataFrame({"a": [1, 2]}, [7, 3]), pd.DataFrame({"a": [1, 2]})),
    "a large id beside a null": (pl.Series([2**60, None]), pa.array([2**60 + 1, None])),
    "a large id in a list": (pl.Series([[2**60, None]]), pa.array([[2**60 + 1, None]])),
    "an id that a join made a float": (pd.Series([4 * 10**9 + 1, None]), pl.Series([4 * 10**9 + 2, None])),
    "two such ids": (pd.Series([4 * 10**9 + 1, None]), pd.Series([4 * 10**9 + 2, None])),
    "a NaN among whole numbers": (pl.Series([1.0, NAN]), pl.Series([1, 0])),
    "the means of other columns": (pd.Series({"a": 1.5, "b": 2.0}), pl.DataFrame({"a": [2.0], "b": [1.5]})),
    "128 bits": (pl.Series([2**100], dtype=pl.Int128), pl.Series([2**100 + 1], dtype=pl.Int128)),
    "a null and a zero": (pl.Series([1, None]), np.array([1, 0])),
    "a null and no text": (pl.Series(["a", None]), pd.Series(["a", ""])),
    "a null and an empty list": (pl.Series([[1], None]), pa.array([[1], []])),
    "a null and null fields": (pl.Series([{"a": 1}, None]), pl.Series([{"a": 1}, {"a": None}])),
    "lists that are cut elsewhere": (pl.Series([[1], [2, 3]]), pl.Series([[1, 2], [3]])),
    "text and numbers": (pl.Series(["1"]), pl.Series([1])),
    "text and dates": (pl.Series(["2030-01-01"]), pl.Series([NOON.date()])),
    "dates and numbers": (pl.Series([NOON]), pl.Series([NOON]).cast(pl.Int64)),
    "a nanosecond": (pd.to_datetime(pd.Series([1, 2])), pl.Series([1, 3]).cast(pl.Datetime("ns"))),
    "a cent": (pl.Series([Decimal("1e20")]), pa.array([Decimal("100000000000000000000.01")])),
    "swapped records": (pl.DataFrame({"a": [1.0], "b": [2.0]}), [{"b": 1.0, "a": 2.0}]),
    "a late row of text": (pl.Series(["a"] * 70_000), pd.Series(["a"] * 69_999 + ["b"])),
}


@pytest.mark.parametrize("name", EQUAL)
def test_equal(name):
    for pair in (EQUAL[name], EQUAL[name][::-1]):
        assert diff(*pair), str(diff(*pair))


@pytest.mark.parametrize("name", DIFFERENT)
def test_different(name):
    assert not diff(*DIFFERENT[name])
    assert not diff(*DIFFERENT[name][::-1])


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64, pl.Float64, pl.Date])
def test_nothing_but_nulls_checks_nothing(dtype):
    with pytest.raises(PerfguardError, match="nothing to compare"):
        diff(*[pl.Series([None, None], dtype=dtype)] * 2)


SALES = {"city": ["Oslo", "Rome", "Oslo"], "id": [30, 10, 20], "total": [1.5, 2.5, 3.5], "tags": [[1], [2, 3], []]}


@every_pair
def test_a_failure_shows_the_row_that_differs_most(one, other):
    text = str(diff(table_of(one, SALES), table_of(other, {**SALES, "total": [1.6, 9.0, 3.5]})))
    assert re.search(r"row +total: \[1\] has city='Rome', id=10, total=2.5, tags=", text), text


def test_an_item_of_a_list_is_placed_by_its_row():
    text = str(diff(pl.DataFrame(SALES), pl.DataFrame({**SALES, "tags": [[1], [2, 4], []]})))
    assert re.search(r"tags .* \[1, 1\] +3 +4", text) and "tags: [1] has city='Rome'" in text


def test_other_numbers_of_rows_are_one_problem():
    assert (
        str(diff(pl.DataFrame(SALES), pd.DataFrame(SALES)[:2])).count("the reference has 3 rows, the candidate 2") == 1
    )


def agree_after_the_advice(reference, candidate):
    text = str(diff(reference, candidate))
    assert "the same rows stand in another order" in text and "would pass" not in text, text
    advice = text.partition("if that does not matter, ")[2].partition(" ")[2]
    names = {
        "pl": pl,
        "pa": pa,
        "reference": reference,
        "candidate": candidate,
        "adapt": lambda table, after: after(table),
    }
    advice = f"map({advice[5:]}, (reference, candidate))" if advice[:5] == "post=" else advice.replace(" and ", ", ")
    return diff(*eval(advice, names)).ok


@every_pair
@pytest.mark.parametrize(
    "columns",
    [SALES, {"a": ["x", "x", None], "b": [2, 1, 1], "c": [1.0, 1.0, 3.0]}, {"c": [1.0, 3.0, 2.0]}],
    ids=["one key", "two keys and a null", "floats alone"],
)
def test_rows_in_another_order_are_named_with_a_sort_that_works(one, other, columns):
    shuffled = {name: [values[row] for row in (1, 2, 0)] for name, values in columns.items()}
    assert agree_after_the_advice(table_of(one, columns), table_of(other, shuffled))


def test_the_order_of_an_index():
    grouped = pd.DataFrame(SALES).groupby("city")["total"].sum()
    assert agree_after_the_advice(grouped, grouped[::-1])
    assert agree_after_the_advice(grouped, pl.from_pandas(grouped[::-1].reset_index()))
    assert agree_after_the_advice(grouped.to_frame(), pl.from_pandas(grouped[::-1].reset_index()))


@pytest.mark.parametrize("other", [pa.table, lambda table: pl.from_pandas(table).cast({"k": pl.Enum(["m", "s", "l"])})])
def test_categories_are_sorted_as_text(other):
    table = pd.DataFrame({"k": pd.Categorical(["s", "m", "l"], ["s", "m", "l"]), "x": [1.0, 2.0, 3.0]})
    assert agree_after_the_advice(table, other(table[::-1].reset_index(drop=True)))


@every_pair
def test_a_row_that_only_one_side_has_is_shown(one, other):
    longer = {"city": ["Oslo", None, "Rome"], "n": [2, 1, 1]}
    text = str(diff(table_of(one, {"city": ["Rome", "Oslo"], "n": [1, 3]}), table_of(other, longer)))
    assert "only in the candidate: [1] has city=null, n=1" in text


def test_long_texts_are_shown_where_they_differ():
    assert re.search(r"'\.\.\.x+a' +'\.\.\.x+b'", str(diff(pl.Series(["x" * 50 + "a"]), pl.Series(["x" * 50 + "b"]))))


def test_one_column_in_another_order_is_no_other_order_of_rows():
    assert "the same rows" not in str(diff(pl.DataFrame(SALES), pl.DataFrame({**SALES, "total": [2.5, 3.5, 1.5]})))


def test_rules_go_by_column():
    one, other = pl.DataFrame(SALES), pd.DataFrame({**SALES, "total": [1.6, 2.5, 3.5]})
    assert diff(one, other, per_output={"total": {"atol": 0.2}})
    with pytest.raises(PerfguardError, match="total is a column of a table"):
        diff(one, other, min_top1=0.9)


def test_embeddings_have_a_cosine_for_each_row():
    rows = np.array([[100.0, 100.0], [0.1, 0.1]])
    assert not diff(pl.DataFrame({"e": rows}), pd.DataFrame({"e": list(rows * [[1], [-1]])}), min_cosine=0.99)


def test_a_lazy_frame_has_to_be_collected():
    with pytest.raises(PerfguardError, match=r"lazy.*collect\(\)"):
        diff(pl.DataFrame(SALES), pl.LazyFrame(SALES))


class Labelled:
    dims = ("x",)

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


@pytest.mark.parametrize("value", [Labelled(), nw.from_native(pl.DataFrame({"a": [1.0]}))], ids=["dims", "columns"])
def test_an_unknown_container_with_names_is_not_flattened(value):
    with pytest.raises(PerfguardError, match="which a plain array would lose"):
        diff(value, value)
