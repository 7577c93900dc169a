"""Every hint against every kind of mismatch. Which hint belongs to which kind is model-labelled."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from helpers import normal

from pytest_perfguard import diff

HINTS = {
    "transposed": "is the reference (transposed|with)",
    "reshaped": "reshaped",
    "squeezed": "axis of length 1",
    "order": "another order",
    "factor": "reference times",
    "offset": "reference plus",
    "zeros": "all zeros",
    "narrower": "narrower than",
    "exact": "exact in",
    "rows": r"only [\d,]+ rows? of",
}
VALUES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "heavy tails": lambda rng, shape: np.exp(2 * rng.standard_normal(shape)) / 100,
}
FORMS = [
    ((8, 8), "f8", 1e-6),
    ((8, 8), "f4", 1e4),
    ((12, 5), "f2", 1.0),
    ((6, 4, 5), "f4", 1e-3),
    ((40, 70), "f8", 1e3),
    ((40, 70), "f4", 1.0),
    ((120, 120), "f4", 1.0),
]


def hints_in(result):
    lines = [line for line in str(result).splitlines() if line.startswith("  hint")]
    found = {name for name, pattern in HINTS.items() for line in lines if re.search(pattern, line)}
    assert len(found) == len(lines)
    return found


def changed(x, index, by):
    x = x.copy()
    x[index] += by
    return x


def place(x, flat):
    return np.unravel_index(flat, x.shape)


def noise(x, rng, size):
    return size * np.median(np.abs(x)) * rng.uniform(-1, 1, x.shape)


def rounding(x, rng):
    return x * (1 + 3e-7 * rng.uniform(-1, 1, x.shape))


# How to spoil the reference, and the hint that is due. ``draw`` gives unrelated values.
KINDS = {
    "transposed": (lambda x, rng, draw: x.T, "transposed"),
    "flattened": (lambda x, rng, draw: x.ravel(), "reshaped"),
    "an extra axis": (lambda x, rng, draw: x[None], "squeezed"),
    "reshaped to the transposed shape": (lambda x, rng, draw: x[:, :, None].reshape(-1, len(x)), "reshaped"),
    "shuffled": (lambda x, rng, draw: rng.permutation(x.ravel()).reshape(x.shape), "order"),
    "rolled": (lambda x, rng, draw: np.roll(x, 1, 0), "order"),
    "doubled": (lambda x, rng, draw: 2 * x, "factor"),
    "a sign": (lambda x, rng, draw: -x, "factor"),
    "shifted": (lambda x, rng, draw: x + np.abs(x).max(), "offset"),
    "zeros": (lambda x, rng, draw: 0 * x, "zeros"),
    "one row": (lambda x, rng, draw: changed(x, 3, np.abs(x).max()), "rows"),
    "one row among rounding": (lambda x, rng, draw: changed(x * (1 + 1e-12), 3, np.abs(x).max()), "rows"),
    "one element": (lambda x, rng, draw: changed(x, place(x, np.abs(x).argmin()), noise(x, rng, 0.3).max()), "rows"),
    "the largest element": (lambda x, rng, draw: changed(x, place(x, x.argmax()), 0.02 * x.max()), "rows"),
    "one NaN": (lambda x, rng, draw: changed(x, place(x, 7), np.nan), "rows"),
    "unrelated": (lambda x, rng, draw: draw(), None),
    "unrelated and flat": (lambda x, rng, draw: draw().ravel(), None),
    "noise": (lambda x, rng, draw: x + noise(x, rng, 0.3), None),
    "noise at the default tolerance": (lambda x, rng, draw: x + noise(x, rng, 8e-5), None),
    "noise at a loose tolerance": (lambda x, rng, draw: x + noise(x, rng, 0.101), None),
    "a constant": (lambda x, rng, draw: np.full_like(x, np.abs(x).max()), None),
    "a factor and an offset": (lambda x, rng, draw: 1.2 * x + 0.2 * np.abs(x).max(), None),
    "a factor for each row": (lambda x, rng, draw: (x.T * np.linspace(1.2, 1.6, len(x))).T, None),
}


def cases(spoil, loose):
    for seed, (values, (shape, dtype, scale)) in enumerate(itertools.product(VALUES.values(), FORMS)):
        rng = np.random.default_rng(seed)

        def draw(rng=rng, values=values, shape=shape, dtype=dtype, scale=scale):
            return (scale * values(rng, shape)).astype(dtype).astype(float)

        x = draw()
        given = {"atol": 0.1 * float(np.median(np.abs(x))), "rtol": 1e-3} if loose else {}
        result = diff(x.astype(dtype), spoil(x, rng, draw).astype(dtype), **given)
        if not result.ok:
            yield x, result


@pytest.mark.parametrize("loose", [False, True], ids=["defaults", "loose"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_mismatch_gets_its_own_hint_and_no_other(kind, loose):
    spoil, due = KINDS[kind]
    found = [
        hints_in(result) for x, result in cases(spoil, loose) if "reshaped to" not in kind or len(set(x.shape)) > 1
    ]
    assert found == [{due} if due else set()] * len(found)
    assert found or "tolerance" in kind


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [1e-2, 1, 1e2])
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("widen_again", [False, True])
def test_a_narrow_dtype_is_named_only_if_it_explains_every_element(seed, scale, narrow, widen_again):
    x = scale * normal(90, 90, seed=seed)

    def hints(values):
        values = values.astype(narrow)
        return hints_in(diff(x, values.astype(np.float32) if widen_again else values))

    assert hints(x) == {"exact" if widen_again else "narrower"}
    assert hints(changed(x, (seed, 5), 3 * scale)) == set()
    assert hints(x + scale * normal(90, 90, seed=9)) == set()


def test_an_overflow_is_explained_by_the_narrow_dtype():
    assert hints_in(diff(np.float32([1, 2, 1e6]), np.float16([1, 2, np.inf]))) == {"narrower"}


@pytest.mark.parametrize("reference", [np.float32(1.01), 100 + normal(50)])
def test_round_numbers_are_no_sign_of_a_narrow_dtype(reference):
    assert hints_in(diff(reference, np.round(reference))) == set()


@pytest.mark.parametrize("seed", range(3))
def test_values_that_lie_close_together_are_not_thereby_reordered(seed):
    x = normal(500_000, seed=seed)
    assert hints_in(diff(x, changed(x, np.abs(x - 0.01).argmin(), 5e-4))) == set()
    assert hints_in(diff(x, rounding(x[::-1], np.random.default_rng(seed)).astype("f4"))) == {"order"}


def test_labels_whose_counts_happen_to_match_are_not_reordered():
    labels = np.arange(100) % 2
    assert hints_in(diff(labels, changed(labels, [10, 51], [1, -1]))) == set()
    assert hints_in(diff(np.arange(100) % 10, np.arange(1, 101) % 10)) == {"order"}
    assert hints_in(diff(np.int64([4, 9, 2]), np.int64([9, 4, 2]))) == {"order"}


@pytest.mark.parametrize("shape", [(20, 30), (4, 70_000), (40_000, 2)])
def test_the_other_rows_are_said_to_be_equal_only_if_they_are(shape):
    x = normal(*shape)
    rows = f"only 1 row of {len(x):,} differs"
    assert f"{rows}: 2" in str(diff(x, changed(x, 2, 1)))
    noisy = changed(x * np.float32(1 + 1e-6), 2, 1)
    bound = float(re.search(rf"{rows} by more than (\S+): 2", str(diff(x, noisy)))[1])
    assert np.flatnonzero(np.abs(noisy - x).max(1) > bound).tolist() == [2]


def test_a_small_factor_shows_among_rounding():
    x = normal(50, 50)
    assert "times 1.0005," in str(diff(x, rounding(x * 1.0005, np.random.default_rng(0)).astype("f4")))


def test_squeezing_is_advised_as_it_can_be_typed():
    x = normal(4)
    assert "post=np.squeeze" in str(diff(x, x[None]))
    assert "squeeze this output" in str(diff({"y": x}, {"y": x[None]}))
