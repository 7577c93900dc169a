"""per_output, min_close_share and min_top1."""

import numpy as np
import pytest
from helpers import normal

from pytest_perfguard import PerfguardError, diff

LOGITS, IDS = normal(64, 10), np.arange(30_000, 30_010)


def with_other_top(rows):
    changed = LOGITS.copy()
    changed[rows, LOGITS[rows].argmin(1)] = 100
    return changed


def test_top1():
    report = diff(LOGITS, with_other_top([3, 17, 40]), min_top1=0.98)
    assert not report and "top-1 agrees on 61 of 64 rows; 0.98 required; it differs in rows 3, 17, 40" in str(report)
    assert diff(LOGITS, with_other_top([3]) * 5 + 1, min_top1=0.98)
    assert not diff(LOGITS, with_other_top([3]), min_top1=1)
    assert "rows [0, 3]" in str(diff(LOGITS.reshape(2, 32, 10), with_other_top([3, 4]).reshape(2, 32, 10), min_top1=1))


def test_top1_is_not_fooled():
    assert not diff(LOGITS, np.zeros_like(LOGITS), min_top1=0.5)
    assert not diff(LOGITS, np.where(LOGITS.min() == LOGITS, np.nan, LOGITS), min_top1=0.5)
    assert not diff(np.array([[1, 2, 9]]), np.array([[2, 1, 9]]), min_top1=0.5)  # labels, not scores
    assert not diff(LOGITS[:, :1], -LOGITS[:, :1], min_top1=0.5)
    assert diff(np.float32([[1, 1, 0]]), np.float32([[0.9, 1, 0]]), min_top1=1)


@pytest.mark.parametrize("values", [np.arange(10.0), np.arange(10), np.array(list("abcdefghij")), np.arange(10) > 4])
def test_a_share_of_close_elements(values):
    changed = values.copy()
    changed[0] = values[-1]
    assert diff(values, changed, min_close_share=0.9)
    assert "9 of 10 are within it; min_close_share=0.91 required" in str(
        report := diff(values, changed, min_close_share=0.91)
    )
    assert not report


def test_a_share_covers_no_nan_and_no_sparse_zeros():
    import scipy.sparse

    assert not diff(LOGITS, np.where(LOGITS.min() == LOGITS, np.nan, LOGITS), min_close_share=0.5)
    assert not diff(scipy.sparse.eye_array(100).tocsr(), 2 * scipy.sparse.eye_array(100).tocsr(), min_close_share=0.9)


REFERENCE = {"logits": LOGITS, "hidden": [LOGITS, LOGITS[:2]], "ids": IDS}
NOISY = {"logits": LOGITS + 0.001, "hidden": [LOGITS * 2, LOGITS[:2] * 2], "ids": IDS}


@pytest.mark.parametrize("hidden", ["hidden", "hid*", "*[*]", 1, -2])
def test_keys(hidden):
    per_output = {"logits": {"atol": 0.01}, hidden: {"min_cosine": 0.99}}
    assert diff(REFERENCE, NOISY, per_output=per_output)
    assert not diff(REFERENCE, {**NOISY, "ids": IDS + 1}, per_output=per_output)


def test_an_exact_name_wins_and_its_way_replaces_the_common_one():
    assert not diff(REFERENCE, NOISY, per_output={"hidden[1]": {"atol": 0.1}, "*": {"min_cosine": 0.9}})
    assert not diff(REFERENCE, NOISY, min_cosine=0.9, per_output={"logits": {"rtol": 0}})
    assert diff(REFERENCE, NOISY, min_cosine=0.9, per_output={"logits": {"min_top1": 1}})


def test_an_output_that_is_not_checked_may_be_missing():
    report = diff(REFERENCE, {"logits": LOGITS, "ids": IDS}, per_output={"hidden": {"check": False}})
    assert report and "not checked" in str(report)
    with pytest.raises(PerfguardError, match="nothing to compare"):
        diff(REFERENCE, NOISY, per_output={"*": {"check": False}})


@pytest.mark.parametrize(
    ("per_output", "message"),
    [
        ({"logit": {"atol": 1}}, "matches no output. Did you mean 'logits'"),
        ({"l?gits": {"atol": 1}}, "matches no output"),
        ({3: {"atol": 1}}, "There are: logits, hidden"),
        ({"logits": {"atoll": 1}}, "Did you mean 'atol'"),
        ({"logits": 0.1}, "must be a dict from outputs"),
        ({"logits": {"min_top1": 98}}, "at most 1"),
        ({"logits": {"min_top1": 0.9, "atol": 1}}, "Keep one"),
        ({"logits": {"check": len}}, "True or False"),
        ({"logits": {"max_error_ratio": 3}}, "Use it in compare"),
    ],
)
def test_misuse(per_output, message):
    with pytest.raises(PerfguardError, match=message):
        diff(REFERENCE, REFERENCE, per_output=per_output)


def test_a_note_when_rtol_lets_token_ids_differ():
    note = "rtol=0.001 lets these integers differ by up to 5"
    assert note in str(report := diff((LOGITS, IDS), (LOGITS, IDS + 5), rtol=1e-3)) and report
    assert note not in str(diff(IDS, IDS + 5, rtol=1e-3))
    assert note not in str(diff((LOGITS, IDS), (LOGITS, IDS + 5), per_output={1: {"rtol": 1e-3}}))


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("shape", [(), (3,), (70_000, 2)])
def test_snr_is_its_formula(scale, shape):
    signal, noise = np.random.default_rng(0).standard_normal((2, *shape))
    snr = 20 * np.log10(np.linalg.norm(signal) / np.linalg.norm(noise / 1000))
    both = scale * signal, scale * (signal + noise / 1000)
    assert diff(*both, min_snr=snr - 0.01) and not diff(*both, min_snr=snr + 0.01)


def test_snr_at_its_edges():
    zeros, ones = np.zeros(3), np.ones(3)
    assert (
        diff(zeros, zeros, min_snr=99) and not diff(zeros, 1e-30 * ones, min_snr=1) and not diff(ones, zeros, min_snr=1)
    )
    assert diff([1.0, np.nan, -np.inf], [1.001, np.nan, -np.inf], min_snr=50)
    assert not diff([1.0, 1.0], [1.0, np.nan], min_snr=1)
    assert not diff((ones, np.array([1000, 1])), (ones, np.array([1000, 2])), min_snr=1)
    assert not diff((1000 * ones, ones), (1000 * ones, 2 * ones), min_snr=20)


def test_rules_at_one_level_all_hold():
    rows = np.array([[1.0, 0.999, -1.0]])
    rules = {"min_top1": 1, "min_cosine": 0.99, "min_snr": 20}
    assert diff(rows, rows + 0.001, **rules)
    for wrong in (rows[:, [1, 0, 2]], 2 * rows):
        assert not diff(rows, wrong, **rules) and not diff(rows, wrong, per_output={"*": rules})
    assert diff(rows, 2 * rows, min_snr=20, per_output={"*": {"min_cosine": 0.99}})


@pytest.mark.parametrize("rule", [{"min_snr": 30}, {"min_cosine": 0.99}])
def test_an_offset_that_flatters_is_named(rule):
    logits = np.random.default_rng(0).standard_normal((4, 1000))
    assert f"an offset of about -70 in its rows flatters {next(iter(rule))}, by 37 dB" in str(
        diff(logits - 70, logits[::-1] - 70, **rule)
    )
    assert "flatters" not in str(diff(logits, logits, **rule))
