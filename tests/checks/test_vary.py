"""vary: each kind finds its bug, names the smallest change, and leaves honest code alone."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import batch_vs_loop, bundle_of, compare, compare_assertion, load, matmul_model, normal, passes

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.cli import main

X, POSITIVE = normal(12, 8), np.abs(normal(12, 8))


def headline(*args, vary=True, **options):
    assert not compare(*args, **options).failed
    outcome = compare(*args, vary=vary, **options)
    assert outcome.failed
    return outcome.message.partition("\n")[0].partition("on a varied input: ")[2]


def seen_by(*args, **options):
    seen = []
    passes(lambda *given: seen.append(given) or 1, lambda *_: 1, *args, **{"vary": True, **options})
    return seen[1:]


def raw(x):
    return np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize))


@pytest.mark.parametrize(
    ("reference", "candidate", "x", "expected"),
    [
        (lambda x: x.sum(0), lambda x: x[:16].sum(0), X, "axis 0 of length 17, not 12"),
        (lambda x: x.sum(1), lambda x: x[:, :100].sum(1), X, "axis 1 of length 101, not 8"),
        (lambda x: x[:, 0], lambda x: x[:, :1].squeeze(), X, "axis 0 of length 1, not 12"),
        (lambda x: x.mean(1), lambda x: x.sum(1) / len(x), X[:8], "axis 0 of length 9, not 8"),
        (lambda x: x.max(1), lambda x: x.max(1, initial=0), POSITIVE, "all values negative"),
        (np.sign, lambda x: np.where(x < 0, -1.0, 1.0), X, "exact zeros in a fifth of the places"),
        (lambda x: x, lambda x: x.clip(-50, 50), X, "all values times 100"),
        (np.ravel, lambda x: x.ravel("K"), X, "Fortran order, as after a transposition"),
    ],
)
def test_the_smallest_change_is_named(reference, candidate, x, expected):
    assert headline(reference, candidate, x) == expected


def test_only_the_argument_that_matters_is_named():
    assert headline(lambda a, b: a + abs(b), lambda a, b: a + b, POSITIVE, POSITIVE + 1) == "all values negative, in b"


def test_nan_is_tried_only_when_asked_for_and_in_every_column():
    passes(lambda x: x.max(0), lambda x: np.fmax.reduce(x), X, vary=True)
    assert headline(lambda x: x.max(0), lambda x: np.fmax.reduce(x), X, vary=["nan"]) == "nan in some places"
    assert all((~np.isfinite(x)).any(0).all() for (x,) in seen_by(X[:2], vary=["nan"]))


def test_the_same_input_again():
    total = np.zeros_like(X)
    assert "the same input again" in compare(np.copy, lambda x: np.add(total, x, out=total), X, vary=True).message


def test_inputs_are_the_same_in_every_run_and_about_35():
    first, second = (seen_by(X, X[0], np.arange(12)) for _ in range(2))
    assert 30 <= len(first) <= 40
    assert all(
        np.array_equal(a, b) for one, other in zip(first, second, strict=True) for a, b in zip(one, other, strict=True)
    )
    assert {(x.dtype, ids.dtype) for x, _, ids in first} == {(X.dtype, np.arange(1).dtype)}


def test_layouts_reach_the_callable_and_raw_reads_stay_in_bounds():
    assert [x.strides for (x,) in seen_by(X, vary=["layout"])] == [(4, 48), (64, 8), (-32, -4)]
    assert [x.stride() for (x,) in seen_by(torch.from_numpy(X), vary=["layout"])] == [(1, 12), (16, 2)]
    *_, (reversed_view,) = seen_by(X, vary=["layout"])
    assert reversed_view.ctypes.data + X.nbytes <= reversed_view.base.ctypes.data + reversed_view.base.nbytes
    assert "Fortran" in headline(np.tanh, lambda x: np.tanh(raw(x)), X)
    passes(np.tanh, lambda x: torch.from_numpy(x).tanh(), X, vary=True)  # torch has no reversed tensors


def test_tokens_and_masks_keep_their_values_and_stay_in_step():
    tokens = {"ids": np.array([[0, 0, 7, 8, 9], [3, 4, 5, 6, 9]]), "mask": np.array([[0, 0, 1, 1, 1], [1] * 5])}
    seen = [given for (given,) in seen_by(tokens)]
    assert {(2, 1), (2, 10), (5, 5), (1, 5)} <= {each["ids"].shape for each in seen}
    for each in seen:
        assert np.array_equal(each["ids"] > 0, each["mask"]) and each["mask"].any(1).all()


def test_frames_complex_arrays_lists_and_keywords():
    frame = pd.DataFrame({"price": POSITIVE[:, 0], "name": list("abcdefghijkl")})
    assert headline(lambda table: table.price.abs(), lambda table: table.price, frame) == "all values negative"
    assert all(set(table["name"]) <= set(frame["name"]) for (table,) in seen_by(frame))
    assert "length" in headline(np.fft.ifftshift, np.fft.fftshift, X + 1j * X)
    assert "length 4" in headline(sorted, lambda values: sorted(values[:3]), [3, 1, 2])
    assert headline(lambda *, x: abs(x), lambda *, x: x, kwargs={"x": POSITIVE}) == "all values negative"


def test_what_the_reference_refuses_is_dropped_and_what_the_candidate_does_fails():
    def fixed(x):
        return x.reshape(12, 8) * 2

    assert passes(fixed, fixed, X, vary=True).varied["dropped"] == {"shapes": 12}
    outcome = compare(lambda x: x * 2, fixed, X, vary=True)
    assert outcome.kind == "error" and "on a varied input: axis 0 of length 13, not 12" in outcome.message


def test_an_input_with_no_stable_answer_is_dropped():
    passes(lambda x: np.log(np.exp(x).sum(1)), lambda x: np.logaddexp.reduce(x, 1), X, vary=True)  # it overflows
    passes(np.linalg.inv, load("torch", torch.linalg.inv), X[:8], vary=True)
    passes(lambda x: x.astype(float) - x.astype(float).mean(), lambda x: x - x.mean(), X, vary=True)
    assert "plus" in headline(lambda x: x.astype(float).var(0), lambda x: (x * x).mean(0) - x.mean(0) ** 2, X)


def test_an_atol_grows_with_the_outputs():
    passes(lambda x: x, lambda x: x.astype(np.float16), X, vary=["values", "scale"], atol=0.01, rtol=0)


def test_a_post_that_fits_only_the_example():
    outcome = passes(np.sin, np.sin, X, vary=True, post=lambda y: y.reshape(96))
    assert "post= raised on 12 varied inputs" in outcome.notes[0]


def test_with_grad_check_per_output_and_a_batch():
    tensor = torch.from_numpy(X)
    assert headline(lambda x: x.norm(dim=1), lambda x: x.square().sum(1).sqrt(), tensor, grad=True) == "a row of zeros"
    assert headline(abs, lambda x: x, POSITIVE, check=np.allclose) == "all values negative"
    passes(lambda x: (x, abs(x)), lambda x: (x, x), POSITIVE, vary=True, per_output={1: {"check": False}})
    outcome = batch_vs_loop(lambda x: x - (len(x) > 20), X, vary=True)
    assert "axis 0 of length 21, not 12" in outcome.message


def test_an_axis_that_an_onnx_model_declares_fixed_stays():
    weights = normal(8, 3)
    assert (
        passes(lambda x: x[:, :8] @ weights, load("onnxruntime", matmul_model(weights)), X, vary=True).varied["dropped"]
        == {}
    )


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_on_each_array_backend(backend):
    assert headline(np.abs, load(backend, lambda x: x + 0), POSITIVE, vary=["signs"]) == "all values negative"


def test_kinds_that_cannot_be_tried():
    ids = np.arange(5)
    assert "no input of the kind 'signs'" in compare(abs, abs, ids, vary=["signs", "shapes"]).warnings[0]
    passes(abs, abs, ids, vary=True)
    with pytest.raises(PerfguardError, match="vary found no input to try"):
        compare(abs, abs, ids, vary=["nan"])
    with pytest.raises(PerfguardError, match="Did you mean 'shapes'"):
        compare(abs, abs, ids, vary=["shape"])
    with pytest.raises(PerfguardError, match="check=False"):
        compare(abs, abs, ids, vary=True, check=False, measure=True)


def test_memory_stays_in_proportion():
    x = normal(1500, 1000)
    tracemalloc.start()
    try:
        passes(np.sum, np.sum, x, vary=True)
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()


def test_the_bundle_replays_the_failing_input(tmp_path, capsys):
    path = bundle_of(compare_assertion(lambda x: x.sum(0), lambda x: x[:16].sum(0), X, vary=True), tmp_path).path
    assert load_bundle(path).args[0].shape == (17, 8)
    assert main(["replay", "--trust", str(path)]) == 1
    assert capsys.readouterr().out.count("equals the saved one") == 2


def test_the_summary_and_an_exception_say_which_input(run_tests, pytester):
    pytester.makeini("[pytest]\nperfguard_vary = shapes, signs")
    source = """
    def test_pass(perfguard): perfguard.compare(abs, abs, np.arange(4.0))
    def test_raise(perfguard): perfguard.compare(abs, lambda x: x.reshape(4).clip(0), np.arange(4.0))
    """
    result = run_tests(source)
    result.stdout.fnmatch_lines(["E*on a varied input: axis 0 of length 5, not 4", "test_pass*12 varied inputs*pass"])


def test_a_sorted_vector_stays_sorted_and_a_positive_definite_matrix_stays_one():
    assert all((np.diff(x) >= 0).all() for (x,) in seen_by(np.sort(X[:, 0])))
    assert all(np.linalg.eigvalsh(x).min() > 0 for (x,) in seen_by(X.T @ X))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_mkldnn,
        lambda x: (x > 0).long().to_sparse(),
        lambda x: torch.nested.nested_tensor([x[:3], x[:5]]),
        lambda x: torch.nested.nested_tensor([x[:3], x[:5]], layout=torch.jagged),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    ],
)
def test_the_inputs_beside_a_tensor_of_another_layout_are_varied(make):
    args = make(torch.from_numpy(X)), POSITIVE
    assert not compare(lambda kept, x: (kept, 2 * x), lambda kept, x: (kept, x + x), *args, vary="wide").failed
    assert "negative" in headline(lambda kept, x: (kept, x), lambda kept, x: (kept, abs(x)), *args)
