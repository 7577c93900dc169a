"""A pass is about every call. Each shortcut stands beside the honest code that looks most like it."""

import functools
import itertools
import sys

import numpy as np
import pytest
from helpers import batch_vs_loop, compare, normal, passes

from pytest_perfguard import PerfguardError

X = normal(20_000, dtype=np.float64)
QUICK = {"budget": 0.1, "max_slowdown": 1000}


def tail_kernel(empty_like, sine, step):
    def kernel(x):
        out, whole = empty_like(x), len(x) // step * step
        out[:whole] = sine(x[:whole])
        return out

    return kernel


@pytest.mark.parametrize("size", [10, 100, 1_003, 20_001, 1_100_001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elements_that_numpy_never_writes(size, dtype):
    x = normal(size, dtype=dtype)
    for _ in range(3):  # by then, free memory is full of right answers
        assert compare(np.sin, tail_kernel(np.empty_like, np.sin, 8), x, check=np.array_equal).kind == "mismatch"
    passes(np.sin, tail_kernel(np.empty_like, np.sin, 1), x)


@pytest.mark.parametrize("size", [10, 100, 1_003, 20_001, 300_001])
def test_elements_that_torch_never_writes(size):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(size))
    for _ in range(3):
        assert compare(torch.sin, tail_kernel(torch.empty_like, torch.sin, 8), x).kind == "mismatch"
    passes(torch.sin, tail_kernel(torch.empty_like, torch.sin, 1), x)


@pytest.mark.skipif(sys.platform == "win32", reason="torch exports its allocator's switch under another name")
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int64"])
def test_torch_fills_a_block_whatever_its_size_and_wherever_it_lies(dtype):
    torch = pytest.importorskip("torch")
    x = torch.ones(10, dtype=getattr(torch, dtype))
    assert "never wrote 10 elements" in compare(torch.clone, lambda x: x.new_empty(7_777)[-10:], x).message
    assert not torch.empty(2**24)[-10:].any()  # Afterwards, new pages are the system's zeros again.


def test_an_integer_may_look_like_torchs_filling():
    torch = pytest.importorskip("torch")
    passes(torch.clone, torch.clone, torch.tensor([0x7FEDBEEF, 1], dtype=torch.int32))


def test_a_nan_that_torch_never_writes():
    torch = pytest.importorskip("torch")

    def steps(x, writes_first):
        out = torch.full_like(x, torch.nan) if writes_first else torch.empty_like(x)
        out[1:] = x[1:] - x[:-1]
        return out

    x = torch.from_numpy(normal(100))
    assert compare(lambda x: steps(x, True), lambda x: steps(x, False), x).kind == "mismatch"
    passes(lambda x: steps(x, True), lambda x: steps(x, True), x)


def test_unwritten_elements_are_counted_in_the_hint():
    assert "never wrote 4 elements" in compare(np.sin, tail_kernel(np.empty_like, np.sin, 8), X[:100]).message


def test_zeros_that_are_never_written():
    def relu(x):
        out = np.empty_like(x)
        out[x > 0] = x[x > 0]
        return out

    assert compare(lambda x: np.maximum(x, 0), relu, X[:500]).kind == "mismatch"


def test_a_last_row_that_the_batch_never_writes():
    def batched(x):
        out = np.empty_like(x)
        out[: max(len(x) - 1, 1)] = np.sin(x[: max(len(x) - 1, 1)])
        return out

    assert batch_vs_loop(batched, normal(9, 4)).kind == "mismatch"


def test_an_untimed_check_calls_each_side_once():
    calls = []
    passes(lambda x: calls.append("reference") or x + 1, lambda x: calls.append("candidate") or x + 1, X)
    assert calls == ["reference", "candidate"]


@pytest.mark.parametrize("is_right", [lambda call: call == 0, lambda call: call < 20, lambda call: call % 2 == 0])
def test_right_on_some_calls_only(is_right):
    calls = itertools.count()
    outcome = compare(np.sin, lambda x: np.sin(x) if is_right(next(calls)) else x, X, **QUICK)
    assert outcome.kind == "mismatch" and "after timing" in outcome.message


def test_a_scratch_buffer_that_is_not_cleared():
    def summing(clears):
        total = np.zeros(50)

        def candidate(x):
            if clears:
                total[:] = 0
            np.add(total, x, out=total)
            return np.tanh(total)

        return candidate

    assert compare(np.tanh, summing(clears=False), X[:50], measure=True, budget=0.1).kind == "mismatch"
    passes(np.tanh, summing(clears=True), X[:50], measure=True, budget=0.1)


def counting():
    calls = itertools.count()
    return lambda x: x + next(calls)


def cycling():
    signs = itertools.cycle([1, 1, -1])
    return lambda x: x * next(signs)


def drawing():
    rng = np.random.default_rng(0)
    return lambda x: x + rng.random()


def tossing():
    rng = np.random.default_rng(0)
    return lambda x: x + rng.integers(2)


@pytest.mark.parametrize("make", [counting, cycling, drawing])
def test_two_sides_with_state_are_no_false_alarm(make):
    for _ in range(10):
        passes(make(), make(), X[:50], **QUICK)


def test_a_draw_from_two_values_is_no_false_alarm():
    for _ in range(10):
        passes(tossing(), tossing(), X[:50], **QUICK)


def test_the_note_on_two_sides_with_state():
    assert "only their first calls were compared" in compare(counting(), counting(), X[:50], **QUICK).notes[0]


def test_later_calls_may_differ_within_tolerance():
    calls = itertools.count()
    passes(np.sin, lambda x: np.sin(x) * (1 + 1e-15 * (next(calls) % 5)), X, **QUICK)


def test_check_false_asks_nothing_of_later_calls():
    passes(np.sin, counting(), X, check=False, **QUICK)


@pytest.mark.parametrize("count", [lambda a, b: (a != b).sum(), lambda a, b: int(np.count_nonzero(a - b))])
def test_a_count_of_differences_is_refused(count):
    with pytest.raises(PerfguardError, match="counts differences"):
        compare(np.sin, np.cos, X, check=count)


def test_a_count_of_agreements_is_an_answer():
    passes(np.sin, np.sin, X, check=lambda a, b: (a == b).sum())
    passes(np.sin, functools.partial(np.sin), X, check=lambda a, b: 1)
    assert compare(np.sin, np.cos, X, check=lambda a, b: (a == b).sum()).kind == "mismatch"


def test_both_sides_are_timed_on_the_same_buffer():
    seen = {"reference": [], "candidate": []}

    def side(name):
        return lambda x: seen[name].append(x.ctypes.data) or 1

    passes(side("reference"), side("candidate"), X, **QUICK)
    assert seen["reference"][5] == seen["candidate"][5] != X.ctypes.data


def test_a_side_that_changes_a_large_input_leaves_the_users_alone():
    x = np.ones(3_000_000)
    passes(
        lambda x: x * 2, lambda x: np.multiply(x, 2, out=x), x, per_output={"change of x": {"check": False}}, **QUICK
    )
    assert (x == 1).all()


def test_tables_stay_apart_since_they_keep_caches():
    pd = pytest.importorskip("pandas")
    seen = [], []
    sides = [lambda frame, own=own: own.append(frame) or 1 for own in seen]
    passes(*sides, pd.DataFrame({"a": [1.0]}), **QUICK)
    assert set(map(id, seen[0])).isdisjoint(map(id, seen[1]))
