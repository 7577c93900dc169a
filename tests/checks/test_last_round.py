"""A candidate must follow its input. Each stale answer stands beside the honest code that looks most like it."""

import mmap
import time

import numpy as np
import pytest
from helpers import compare, normal, passes

from pytest_perfguard.inputs.moved import moved

X = normal(20_000, dtype=np.float64)
IDS = np.random.default_rng(0).integers(0, 1000, 20_000)
TIMED = {"budget": 0.1, "max_slowdown": 1000}


def is_stale(outcome):
    return outcome.kind == "mismatch" and "kept its earlier answer" in outcome.message


def sine_into(out, stop, view=lambda out: out):
    def sine(x):
        np.sin(x[:stop], out=out[:stop])
        return view(out)

    return sine


@pytest.mark.parametrize(
    "view",
    [lambda out: out, lambda out: out[::-1], lambda out: np.frombuffer(out.data), lambda out: {"y": [out, 1]}],
    ids=["itself", "a view", "another array over its memory", "nested"],
)
def test_a_buffer_that_both_sides_return(view):
    out = np.zeros(100)
    outcome = compare(sine_into(out, 100, view), sine_into(out, 96, view), X[:100])
    assert is_stale(outcome) and "both sides return the same buffer" in outcome.message
    assert not passes(sine_into(out, 100, view), sine_into(out, 100, view), X[:100]).notes


def test_a_shared_buffer_behind_a_tensor():
    torch = pytest.importorskip("torch")
    tensor, out = torch.zeros(100, dtype=torch.float64), np.zeros(100)
    assert is_stale(compare(sine_into(out, 100, torch.from_numpy), sine_into(out, 96, torch.from_numpy), X[:100]))
    x = torch.from_numpy(X[:100])
    half = lambda x: (torch.sin(x[:50], out=tensor[:50]), tensor.detach())[1]  # noqa: E731
    assert is_stale(compare(lambda x: torch.sin(x, out=tensor).detach(), half, x))


def test_a_list_that_both_sides_return():
    out = [0.0] * 10

    def doubling(stop):
        def double(x):
            out[:stop] = [2 * each for each in x[:stop]]
            return out

        return double

    assert is_stale(compare(doubling(10), doubling(9), X[:10].tolist()))


@pytest.mark.parametrize("options", [{"post": np.sum}, {"check": np.allclose}, {"min_close_share": 0.99}])
def test_stale_elements_under_each_kind_of_rule(options):
    out = np.zeros(100)
    assert is_stale(compare(sine_into(out, 100), sine_into(out, 90), X[:100], **options))


def test_stale_elements_that_the_rule_allows():
    out = np.zeros(100)
    passes(sine_into(out, 100), sine_into(out, 96), X[:100], min_close_share=0.9)
    passes(sine_into(out, 100), sine_into(out, 96), X[:100], post=lambda y: y[:90])


def test_memory_that_was_freed_and_reused_is_not_shared():
    torch = pytest.importorskip("torch")
    for x in (X, torch.from_numpy(X)):
        calls = []
        passes(*[lambda x, calls=calls: calls.append(1) or x + 1] * 2, x)
        assert len(calls) == 2


def test_two_parts_of_one_buffer_are_not_shared():
    both = np.ones((2, 5))
    assert not passes(lambda: both[0], lambda: both[1]).notes


@pytest.mark.parametrize("args", [(), (3,), (X,)], ids=["no argument", "a count", "floats that do not matter"])
def test_with_nothing_to_move_a_pass_names_the_shared_memory(args):
    constant = np.arange(5.0)
    (note,) = passes(lambda *_: constant, lambda *_: constant, *args).notes
    assert "both sides returned the same memory" in note


def test_a_mapped_file_is_never_written(tmp_path):
    path, seen = tmp_path / "data.bin", []
    np.arange(1000.0).tofile(path)
    with path.open("r+b") as file:
        data = np.frombuffer(mmap.mmap(file.fileno(), 0))

    def window(x):
        seen.append(path.read_bytes())
        return data[4:7], x + 1

    passes(window, window, X[:5], **TIMED | {"budget": 0.02})
    assert set(seen) == {np.arange(1000.0).tobytes()}


def test_a_read_only_map_behind_a_tensor_or_a_module(run_tests):
    pytest.importorskip("torch")
    source = """
        import numpy as np, torch

        def test_it(perfguard):
            np.save("table.npy", np.full((1000, 8), [1, 2, 3, 4, 5, 6, 7, np.nan], "f4"))
            table = torch.from_numpy(np.load("table.npy", mmap_mode="r"))
            perfguard.compare(lambda n: table[:n], lambda n: table.narrow(0, 0, n), 3)
            module = torch.nn.Identity()
            module.register_buffer("table", table)
            perfguard.compare(module, module, torch.ones(3))
    """
    run_tests(source, subprocess=True).assert_outcomes(passed=1)


def test_a_shared_constant_does_not_reach_the_state_of_a_side():
    grid = np.linspace(0, 1, 10)

    class Total:
        value = 0.0

        def __call__(self, x):
            self.value = self.value + x * grid
            return grid, self.value

    one, other = Total(), Total()
    passes(one, other, np.ones(10))
    np.testing.assert_allclose(other.value, 1.95 * grid)


def kept_by(key, fn=np.sin):
    kept = {}

    def candidate(x):
        if key(x) not in kept:
            kept[key(x)] = fn(x)
        return np.copy(kept[key(x)])

    return candidate


@pytest.mark.parametrize(
    "x",
    [X, X + 1e3, np.arange(5e3), np.ones(500), np.tile([0.0, 1.0], 50), X + 1j, IDS, np.arange(500), IDS[None], 2.5],
    ids=["floats", "far from 0", "whole", "ones", "a mask", "complex", "ids", "sorted ids", "one row", "a number"],
)
def test_a_result_kept_by_shape(x):
    assert is_stale(compare(np.sin, kept_by(np.shape), x, **TIMED))
    assert not passes(np.sin, np.sin, x, **TIMED).failed


@pytest.mark.parametrize(
    "fn", [np.sum, np.max, lambda x: x[x > 1], lambda x: str(x[0])], ids=["sum", "max", "another length", "text"]
)
def test_any_output_may_be_stale(fn):
    answer = fn(X)
    assert is_stale(compare(fn, lambda x: answer, X, **TIMED))


def test_one_stale_output_among_several():
    kept = X[X > 1]
    assert is_stale(compare(lambda x: (x + 1, x[x > 1]), lambda x: (x + 1, kept), X, **TIMED))


def test_a_result_made_beforehand_with_torch():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(2000)).bfloat16()
    answer = x * 3
    assert is_stale(compare(lambda x: x * 3, lambda x: answer, x, **TIMED))
    assert torch.equal(answer, x * 3)


def test_a_candidate_on_a_buffer_that_was_bound_beforehand():
    bound, out = X[:2000].copy(), np.empty(2000)
    assert is_stale(compare(np.negative, lambda x: np.negative(bound, out=out), bound, **TIMED))
    passes(lambda: np.negative(bound), lambda: np.negative(bound, out=out), **TIMED)


def test_a_candidate_that_is_one_call_behind():
    bound = X.copy()

    def late(x):
        answer = np.sin(bound)
        bound[:] = x
        return answer

    assert is_stale(compare(np.sin, late, X, **TIMED))


def test_a_reference_whose_rounding_varies_hides_nothing():
    rng = np.random.default_rng(0)
    assert is_stale(compare(lambda x: np.sin(x) * (1 + 1e-15 * rng.integers(50)), kept_by(np.shape), X, **TIMED))


def test_a_quantised_side_may_stay_put():
    passes(np.sin, lambda x: np.round(np.sin(x), 1), X, atol=0.051, **TIMED)
    passes(np.sin, lambda x: np.round(np.sin(x), 1), X, check=lambda a, b: np.allclose(a, b, atol=0.051), **TIMED)


def test_a_label_that_stays_while_its_scores_move_is_not_stale():
    x = np.array([[1.0, 0.1]])
    passes(lambda x: x - [0.88, 0], lambda x: x - [0.8, 0], x, post=np.argmax, **TIMED)


def test_random_sides_that_timing_has_put_out_of_step():
    def dropout():
        rng = np.random.default_rng(0)
        return lambda x: x * rng.integers(2, size=x.shape)

    for size in (1, 1, 1, 100):
        passes(dropout(), dropout(), X[:size], **TIMED)


SORTED = np.sort(IDS[:300])
PIXELS = (IDS % 256).astype(float)


@pytest.mark.parametrize(
    ("reference", "candidate", "args"),
    [
        (lambda x: x.copy()[::-1], lambda x: x[::-1], [X]),
        (lambda x: sum(1 for _ in x), len, [X[:100]]),
        (lambda x: bool(np.isfinite(x).all()), lambda x: True, [X]),
        (np.log, lambda x: np.log(np.clip(x, 1.5, 2.5)), [np.linspace(1.5, 2.5, 99)]),
        (np.sqrt, lambda x: np.sqrt(np.arange(256.0))[x.astype(int)], [PIXELS]),
        (lambda ids, mask: ids * mask, lambda ids, mask: np.where(mask > 0, ids, 0), [IDS, PIXELS % 2]),
        (lambda a, v: (a < v[:, None]).sum(1), np.searchsorted, [SORTED, IDS[:500]]),
        (lambda a, v: (a < v[:, None]).sum(1), np.searchsorted, [SORTED, SORTED + 1]),
    ],
    ids=["a view", "the length", "one answer", "a domain", "a table", "a mask", "a sorted table", "all sorted"],
)
def test_honest_code_that_reads_little_or_has_a_domain(reference, candidate, args):
    passes(reference, candidate, *args, **TIMED)


def inverse_of_rigid(matrix):
    inverse = np.eye(4)
    inverse[:3, :3] = matrix[:3, :3].T
    inverse[:3, 3] = -matrix[:3, :3].T @ matrix[:3, 3]
    return inverse


RIGID = np.eye(4)
RIGID[:3] = np.c_[np.linalg.qr(X[:9].reshape(3, 3))[0], X[9:12]]


@pytest.mark.parametrize(
    ("reference", "candidate", "x"),
    [
        (np.linalg.inv, inverse_of_rigid, RIGID),
        (np.sqrt, lambda x: np.sqrt(np.arange(256) / 255)[np.rint(x * 255).astype(int)], PIXELS / 255),
    ],
    ids=["a rigid motion", "a table of pixels"],
)
def test_a_side_that_the_move_takes_out_of_its_domain_passes_with_a_note(reference, candidate, x):
    (note,) = passes(reference, candidate, x, **TIMED).notes
    assert "the sides disagree on floats moved" in note


def test_a_kept_answer_that_a_loose_rule_allows_has_a_note():
    scores = X[:50].reshape(5, 10)
    (note,) = passes(np.exp, kept_by(np.shape, np.exp), scores, post=lambda y: y.argmax(1), **TIMED).notes
    assert "gave the same answer to the bit" in note
    assert not passes(np.exp, np.exp, scores, post=lambda y: y.argmax(1), **TIMED).notes


@pytest.mark.parametrize("root_is_its_own_parent", [True, False])
@pytest.mark.parametrize("reach", [1, 3, 200], ids=["a path", "a thin tree", "a bushy tree"])
def test_an_array_of_parents_stays_a_tree(reach, root_is_its_own_parent):
    rng = np.random.default_rng(0)
    names, parents = rng.permutation(200), np.empty(200, int)
    parents[names[0]] = names[0] if root_is_its_own_parent else -1
    for node in range(1, 200):
        parents[names[node]] = names[rng.integers(max(0, node - reach), node)]
    (after, _), _ = moved(((parents, IDS[:7]), {})).case
    ancestors = np.arange(200)
    for _ in range(200):
        ancestors = np.where(after[ancestors] < 0, ancestors, after[ancestors])
    assert (ancestors == names[0]).all()
    assert np.array_equal(after, parents) == (reach == 1)


def test_a_true_cache_passes_with_a_note():
    def slowly(x):
        time.sleep(0.05)
        return np.sin(x)

    (note,) = passes(np.sin, kept_by(lambda x: x[0], slowly), X[:50], **TIMED).notes
    assert "timed on its cache" in note


def test_an_exception_on_moved_inputs_is_named_and_fails_nothing():
    table = {X[0]: np.sin(X)}
    (note,) = passes(np.sin, lambda x: table[x[0]], X, **TIMED).notes
    assert "a stale answer is not ruled out" in note and "KeyError" in note


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shift", [-50, 0, 50])
def test_floats_move_within_their_range_and_keep_their_order(dtype, shift):
    x = np.asfortranarray(normal(30, 40, dtype=np.float64) + shift, dtype)
    given = x.copy()
    (after,), _ = moved(((x,), {})).case
    assert (after.dtype, after.strides) == (x.dtype, x.strides) and np.array_equal(x, given)
    assert x.min() <= after.min() and after.max() <= x.max() and (after != x).mean() > 0.9
    assert (np.diff(after.ravel()[np.argsort(x.ravel())]) >= 0).all()


def test_zeros_and_special_values_stay():
    (after,), _ = moved(((np.array([0, np.nan, np.inf, -np.inf, 0.5, -2.0]),), {})).case
    np.testing.assert_allclose(after, [0, np.nan, np.inf, -np.inf, 0.484375, -1.9])


def test_ids_and_their_mask_are_reordered_together_and_offsets_stay():
    ids, offsets = np.array([[5, 6], [7, 0], [8, 9]]), np.array([0, 2, 3])
    (new_ids, new_offsets, words), kwargs = moved(((ids, offsets, [3, 1, 2]), {"mask": ids > 0})).case
    assert new_ids.tolist() == [[8, 9], [5, 6], [7, 0]] and np.array_equal(kwargs["mask"], new_ids > 0)
    assert new_offsets.tolist() == [0, 2, 3] and words == [2, 3, 1]
