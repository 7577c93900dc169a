"""compare and batch_vs_loop, apart from timing."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
from helpers import batch_vs_loop, compare, normal

from pytest_perfguard import PerfguardError, diff

X = normal(12, 5)


def same(x):
    return x


def test_each_side_gets_its_own_inputs():
    def spoils(x):
        x[:] = 0
        return x

    x = X.copy()
    assert compare(spoils, same, x).failed
    assert np.array_equal(x, X)


def test_a_reused_output_buffer_does_not_hide_a_difference():
    buffer = np.empty_like(X)
    assert compare(lambda x: np.sin(x, out=buffer), lambda x: np.cos(x, out=buffer), X).failed
    row = np.empty((1, 5), np.float32)
    assert not batch_vs_loop(lambda x: np.sin(x, out=row if len(x) == 1 else None), X).failed


def test_the_output_of_an_in_place_function_is_what_it_changed():
    def swap(a, unused, b):
        a[:], b[:] = b.copy(), a.copy()

    assert not compare(np.sort, lambda x: x.sort(), X).failed
    assert compare(np.sort, lambda x: x.sort(0), X).failed
    assert not compare(sorted, list.sort, [3, 1, 2]).failed
    assert not compare(lambda a, _, b: (b, a), swap, X, 7, X + 1).failed


@pytest.mark.parametrize("x", [X[::2, ::-1], np.asfortranarray(X), np.broadcast_to(X[0], X.shape)])
def test_copies_keep_layout_and_aliasing(x):
    def layout(a, b):
        return a.strides, a.flags.writeable, a is b, a

    assert not compare(lambda a, b: layout(x, x), layout, x, x).failed


def test_arguments_keep_their_types():
    @dataclasses.dataclass(frozen=True)
    class Config:
        weights: np.ndarray

    def total(config, *, scale):
        assert type(config) is Config
        return config.weights * scale

    assert not compare(total, lambda config, scale: 2 * X, Config(X), kwargs={"scale": 2}).failed


def test_post_and_check():
    assert not compare(same, np.negative, X, post=np.abs).failed
    assert not compare(same, np.negative, X, check=lambda a, b: None).failed
    assert not compare(same, np.negative, X, check=lambda a, b: np.all(a == -b)).failed
    for check in (lambda a, b: False, lambda a, b: 0, np.testing.assert_allclose, diff):
        assert compare(same, np.negative, X, check=check).kind == "mismatch"
    with pytest.raises(PerfguardError, match="not one answer"):
        compare(same, np.negative, X, check=lambda a, b: a == b)
    with pytest.raises(PerfguardError, match="not one answer"):
        compare(same, np.negative, X, check=lambda a, b: abs(a - b).max())
    with pytest.raises(PerfguardError, match="must take the reference's output and"):
        compare(same, np.negative, X, check=same)


def test_sides_that_change_different_arguments_differ():
    outcome = compare(lambda u, v: u.__iadd__(v), lambda u, v: v.__iadd__(u), X, X + 1)
    assert "it changes v, which the reference leaves alone" in outcome.message


def test_an_exception_keeps_its_type_and_names_the_side():
    outcome = compare(same, lambda x: 1 / 0, X)
    assert isinstance(outcome.error, ZeroDivisionError)
    assert outcome.error.__notes__ == ["perfguard: the candidate raised this"]


@pytest.mark.parametrize(
    ("fn", "args", "options"),
    [
        (np.sin, (X,), {}),
        (np.sin, (X[:1],), {}),
        (np.matmul, (X, X.T), {"in_axes": (0, None)}),
        (lambda x: x.cumsum(0), (X,), {"in_axes": 1, "out_axis": 1}),
        (lambda x: x.sum(0), (X,), {"in_axes": -1}),
        (lambda x: x.sum(1), (X,), {"loop": np.sum}),
        (lambda x: x.T, (X,), {"loop": same, "out_axis": 1}),
        (lambda x, power: x**power, (X, 2), {}),
        (lambda texts: [text.upper() for text in texts], (["a", "bc"],), {}),
        (lambda texts: [text.split() for text in texts], (["a b", "c"],), {}),
        (lambda texts: [text.split() for text in texts], (["a b", "c"],), {"loop": str.split}),
        (lambda texts: np.array([len(text) for text in texts]), (["a", "bc"],), {"loop": len}),
        (lambda d: {"sum": d["a"] + d["b"][0], "none": None}, ({"a": X, "b": (X,)},), {}),
        (lambda x: [x, x + 1], (X,), {}),
        (lambda x: [x, x + 1], (X[:2],), {}),
        (lambda x: [x], (X,), {}),
        (lambda x: [x, x + 1], (X[:2],), {"loop": lambda row: [row, row + 1]}),
        (lambda values: [value for value in values if value > 2], ([3, 1, 2],), {}),
        (lambda x: (np.arange(5), x, x[None]), (X,), {}),
        (lambda x: (x, 16_000), (X,), {}),
        (lambda x, mask, sizes: x * mask * len(sizes), (X,), {"kwargs": {"mask": X > 0, "sizes": [1, 2]}}),
        (lambda x: 2 * x, (scipy.sparse.csr_array(X),), {}),
        (lambda x: x.sort(), (X,), {}),
    ],
)
def test_batched_calls_that_equal_their_loop(fn, args, options):
    outcome = batch_vs_loop(fn, *args, **options)
    assert not outcome.failed, outcome.message


@pytest.mark.parametrize("fn", [lambda x: x - x.mean(0), lambda x: x[::-1], lambda x: x[:1], np.sum])
def test_batched_calls_that_do_not(fn):
    assert batch_vs_loop(fn, X).kind == "mismatch"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare(X, same, X), "the reference is not callable.*not f\\(x\\)"),
        (lambda: compare(same, "model.onnx", X), "the candidate is not callable.*load"),
        (lambda: compare(list, list, (each for each in X)), "would use up"),
        (lambda: compare(same, same, X, check=False), "nothing is asserted"),
        (lambda: compare(lambda: None, lambda: None), "nothing to compare"),
        (lambda: batch_vs_loop(same, X[:0]), "length 0"),
        (lambda: batch_vs_loop(same, []), "length 0"),
        (lambda: batch_vs_loop(np.add, X, X[:3]), "argument 1 has 12, argument 2 has 3.*in_axes"),
        (lambda: batch_vs_loop(same, 3), "no argument is batched"),
        (lambda: batch_vs_loop(same, X, in_axes=2), "no axis 2"),
        (lambda: batch_vs_loop(same, X, in_axes=(0, 0)), "2 values for 1 argument"),
        (lambda: batch_vs_loop(same, X, in_axes="0"), "in_axes='0' is not valid"),
        (lambda: batch_vs_loop(same, X, out_axis=5), "Correct out_axis"),
        (lambda: batch_vs_loop(same, X, loop=3), "the loop is not callable"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(PerfguardError, match=message):
        call()
