"""Why two sides differ, and the fewest rows that show it."""

import numpy as np
from helpers import batch_vs_loop, compare, normal

from pytest_perfguard.diagnosis.shrinking import fewest

X = normal(12, 5)


def same(x):
    return x


def test_rows_that_depend_on_their_batch_mates_are_named_and_shrunk():
    outcome = batch_vs_loop(lambda x: x - x.mean(0), X)
    assert "in the batched call, rows depend on their batch-mates" in outcome.message
    assert len(outcome.smallest[0]) == 2
    assert "batch-mates" not in compare(np.sin, np.cos, X).message


def test_the_fewest_failing_rows():
    x = X.copy()
    x[7, 2] = 100
    outcome = compare(same, lambda x: x.clip(max=50), x)
    rows, (args, _) = outcome.smallest
    assert f"it also fails on row 7 alone, of the input's {len(x)} rows" in outcome.message
    assert rows == [7]
    assert np.array_equal(args[0], x[7:8])
    assert fewest(100, 0, lambda rows: {13, 71} <= set(rows), lambda: True) == [13, 71]
    assert fewest(100, 0, lambda rows: {13, 71} <= set(rows), lambda: False) == list(range(100))


def test_a_reference_that_differs_from_itself_is_named():
    rng = np.random.default_rng(0)
    message = compare(lambda x: x + rng.random(), same, X).message
    assert "the reference gives another result when run twice" in message
    assert "candidate gives" not in message
