"""Varied masks, integers and Python floats, the kinds that go by name, and the user's own domain."""

import numpy as np
import pytest
import torch
from helpers import command, compare, normal, passes

from pytest_perfguard import PerfguardError, PerfguardFailure, case
from pytest_perfguard import compare as raising_compare
from pytest_perfguard.running.side import Side

X, MASK, IDS = normal(3, 6, 4), np.ones((3, 6), np.int64), np.array([1, 3, 4, 7])


def found(*args, **options):
    assert not compare(*args, **{**options, "vary": False, "constrain": None}).failed
    outcome = compare(*args, **options)
    assert outcome.failed
    return outcome.message


def running_sum(x, mask):
    return (x * mask[..., None]).cumsum(1)


@pytest.mark.parametrize("dtype", [np.int64, bool])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_padding_finds_a_side_that_ignores_its_mask(dtype, convert):
    args = convert(X), convert(MASK.astype(dtype))
    assert "padding on the left, in mask" in found(running_sum, lambda x, mask: x.cumsum(1), *args, vary="wide")
    assert "(the kind 'masks')" in passes(running_sum, lambda x, mask: x.cumsum(1), *args, vary=["values"]).notes[0]


def test_rows_of_unequal_length():
    def by_the_first_row(x, mask):
        return running_sum(x, np.broadcast_to(mask[:1], mask.shape))

    assert "unequal length" in found(running_sum, by_the_first_row, X, MASK, vary=["masks"])


def at_the_padding(value, axes=(0, 1, 2)):
    return lambda x, mask: np.where(mask[..., None], running_sum(x, mask), np.float32(value)).transpose(axes)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_only_a_new_nan_counts_at_the_padding(axes):
    passes(at_the_padding(0, axes), at_the_padding(9, axes), X, MASK, vary=["masks"])
    passes(at_the_padding(np.nan, axes), at_the_padding(9, axes), X, MASK, vary=["masks"])
    assert "padding" in found(at_the_padding(0, axes), at_the_padding(np.nan, axes), X, MASK, vary=["masks"])


def test_a_replay_knows_the_padding_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def port(x, mask):
        import os

        return at_the_padding(9)(x, mask) + (not mask.all() and "FIXED" not in os.environ)

    with pytest.raises(PerfguardFailure) as raised:
        raising_compare(running_sum, port, X, MASK, vary="wide", constrain=lambda x, mask: (x, mask))
    for status in (1, 0):
        assert command("-m", "pytest_perfguard", "replay", "--trust", raised.value.result.bundle).returncode == status
        monkeypatch.setenv("FIXED", "")


def counts(ids):
    totals = np.zeros(8)
    np.add.at(totals, ids, 1)
    return totals


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda ids: counts(ids[ids != 0]), "zeros among them"),
        (lambda ids: counts(np.unique(ids)), "that repeat"),
        (lambda ids: counts(ids[(ids == np.maximum.accumulate(ids)) | (ids <= 0)]), "another order"),
        (lambda ids: counts(np.abs(ids)), "negative"),
    ],
)
def test_integers(wrong, words):
    assert words in found(counts, wrong, IDS, vary=["integers"])


def test_a_device_gets_no_index_that_could_be_bad(monkeypatch):
    monkeypatch.setattr(Side, "uses_device", True)
    seen = []
    outcome = passes(lambda ids: seen.extend(ids) or counts(ids), counts, IDS, vary=["integers"])
    assert 0 <= min(seen) <= max(seen) <= IDS.max() and "could be a bad index" in outcome.notes[0]


def test_a_cache_that_keeps_the_first_float_or_the_last():
    def keeping(choose):
        seen = []
        return lambda x, factor: seen.append(factor) or x * choose(seen)

    assert "in place of 2, for factor" in found(
        lambda x, factor: x * factor, keeping(lambda seen: seen[0]), X, 2.0, vary="wide"
    )
    newest = keeping(lambda seen: list(dict.fromkeys(seen))[-1])
    assert "your own input again" in found(np.multiply, newest, X, 2.0, vary=["scalars"], diagnosis_budget=0)


def test_empty_and_extremes_go_by_name():
    def sums(x):
        return x.sum(0) if x.size else x

    passes(lambda x: x.sum(0), sums, X, vary="wide")
    assert "of length 0" in found(lambda x: x.sum(0), sums, X, vary=["wide", "empty"])
    assert "past 24 bits" in found(np.abs, lambda ids: np.abs(np.float32(ids)).astype(int), IDS, vary=["extremes"])
    assert "past 32 bits" in found(np.abs, lambda ids: np.abs(ids.astype(np.int32)), IDS, vary=["extremes"])
    assert "largest float" in found(lambda x: x / 2 + x / 2, lambda x: (x + x) / 2, X, vary=["extremes"])


def variance(p):
    return (p * (np.arange(10) - (p @ np.arange(10))[:, None]) ** 2).sum(1)


def by_moments(p):
    return p @ np.arange(10) ** 2 - (p @ np.arange(10)) ** 2


ROWS = np.random.default_rng(0).dirichlet(np.ones(10), 6)


def test_constrain_brings_inputs_back_or_leaves_them_out():
    assert "constrain=" in found(variance, by_moments, ROWS, vary=["values"])
    passes(variance, by_moments, ROWS, vary=True, constrain=lambda p: case(p=abs(p) / abs(p).sum(1, keepdims=True)))
    only_if_summing_to_one = {"constrain": lambda p: p if np.allclose(p.sum(1), 1) else None}
    outcome = passes(variance, by_moments, ROWS, vary=["values", "layout"], **only_if_summing_to_one)
    assert outcome.varied["tried"] == {"values": 1, "layout": 3}
    with pytest.raises(PerfguardError, match="constrain= or the reference refuses each"):
        compare(variance, by_moments, ROWS, vary=["values"], **only_if_summing_to_one)
    with pytest.raises(PerfguardError, match="constrain= or the reference refuses each"):
        compare(variance, by_moments, ROWS, vary=True, constrain=lambda p: None)
    with pytest.raises(PerfguardError, match="Give vary=True too"):
        compare(variance, by_moments, ROWS, constrain=abs)


def test_shrinking_respects_constrain():
    message = found(
        np.negative,
        lambda x: -x + (len(x) > 5),
        normal(4),
        vary=["shapes"],
        constrain=lambda x: x if len(x) % 2 else None,
    )
    assert "of length 7, not 4, after constrain=" in message or "of length 9, not 4, after constrain=" in message


def test_a_constrain_that_writes_leaves_the_example_alone():
    x = normal(5)
    passes(np.abs, np.abs, x, vary=True, constrain=lambda each: each.fill(1) or each)
    assert np.array_equal(x, normal(5))


def test_outputs_have_a_bound_too():
    sizes = []
    passes(lambda x: sizes.append(x.size) or np.diagflat(x), np.diagflat, normal(2, 2), vary=["shapes"])
    assert 4 * max(sizes) ** 2 <= 2**26


def test_a_hard_crash_names_its_input(tmp_path):
    script = """
import ctypes, numpy as np, pytest_perfguard
pytest_perfguard.compare(abs, lambda x: x if len(x) > 1 else ctypes.string_at(0), np.ones(4), vary=["shapes"])
"""
    assert "the varied input: axis 0 of length 1, not 4" in command("-c", script, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("reference", "candidate", "args", "words"),
    [
        (np.sum, lambda x: x[: len(x) - len(x) % 8].sum() + x[-(len(x) % 8) :].sum(), [normal(10)], "of length"),
        (np.negative, lambda x: np.where(np.arange(len(x)) < 1024, -x, 0), [normal(10)], "of length 1,025"),
        (lambda x: 2 / (1 + np.exp(2 * x)), lambda x: 1 - np.tanh(x), [1 + normal(20) / 5], "times 10"),
        (np.round, lambda x: np.floor(x + 0.5), [normal(20)], "halves"),
        (np.negative, lambda x: np.where((x > 2) & (x < 2.2), 0, -x), [1 + np.linspace(0, 0.99, 40)], "just outside"),
        (np.abs, lambda x: np.sqrt(x * x), [np.float16(1 + normal(20) / 5)], "times 300"),
        (np.minimum, lambda x, y: np.minimum(x, y)[:, : x.shape[1]], [normal(4, 3), normal(3)], "of length 1"),
    ],
)
def test_what_true_reaches(reference, candidate, args, words):
    assert words in found(reference, candidate, *args, vary=True)


def test_a_candidate_need_not_broadcast_an_axis_that_was_equal():
    def refuses_other_lengths(x, y):
        return np.array([a * b for a, b in zip(x, y, strict=True)])

    passes(np.multiply, refuses_other_lengths, normal(5), normal(5) + 1, vary=["shapes"])
    assert "of length 1" in found(np.abs, lambda x: np.abs(x) + 0 * x[1], normal(5), vary=["shapes"])


def test_halves_are_no_test_of_a_gradient_at_a_kink():
    x = torch.linspace(-1.9, 1.9, 30)
    passes(torch.nn.functional.hardtanh, lambda x: x.clamp(-1, 1), x, grad=True, vary=["signs"])


def test_halves_have_no_negative_zero():
    passes(np.signbit, lambda x: x < 0, normal(200), vary=["signs"])


def test_halves_keep_the_points_of_a_curve_apart():
    def has_two_equal_halves(x):
        return len(np.unique(halves := x[x % 1 == 0.5])) < len(halves)

    passes(lambda x: False, has_two_equal_halves, np.sort(normal(40)), vary=["signs"])
    assert "halves" in found(lambda x: False, has_two_equal_halves, normal(40), vary=["signs"])


def test_the_same_input_again_is_not_a_varied_one():
    def only_the_example(x):
        assert np.array_equal(x, X) and x.flags.c_contiguous
        return x

    for reference, x in ((abs, 3.0), (only_the_example, X)):
        with pytest.raises(PerfguardError, match="vary found no input to try"):
            raising_compare(reference, lambda x: x, x, vary=True)
    passes(abs, lambda x: x, 3.0, vary="wide")
