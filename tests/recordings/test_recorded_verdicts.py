"""A recording gives the verdicts that the original would have given."""

import dataclasses
import datetime
import enum
import functools
import itertools
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import batch_vs_loop, compare, normal

from pytest_perfguard import PerfguardError, adapt, case, recorded

X = normal(6, 5)


def off_by(size):
    return lambda x: np.sin(x) + np.float32(size)


def test_a_pass_and_a_failure(studio):
    studio.record(np.sin, X)
    studio.passes(off_by(1e-7), X)
    outcome = studio.check(off_by(1e-2), X)
    assert outcome.kind == "mismatch" and "candidate differs from recorded reference" in outcome.message
    assert "the layer cannot be named without the original" in outcome.message


def test_the_check_is_judged_while_it_is_recorded_and_the_recording_is_whole(studio):
    cases = [normal(3, seed=seed) for seed in range(5)]
    outcome = studio.record_from(lambda: np.sin, np.cos, cases=iter(cases))
    assert (outcome.kind, outcome.case) == ("mismatch", 0)
    assert studio.passes(np.sin, cases=cases).cases == 5


def test_a_candidate_that_cannot_run_there_does_not_stop_the_recording(studio):
    def refuses(x):
        raise PerfguardError("not here")

    for inputs in ({"cases": [X, X + 1]}, {"kwargs": {"x": X}}):
        with pytest.raises(PerfguardError, match="not here"):
            studio.record_from(lambda: lambda x: x + 1, refuses, **inputs)
        studio.passes(lambda x: x + 1, **inputs)


def test_one_case_is_the_same_as_one_example(studio):
    studio.record(np.sin, X)
    studio.passes(np.sin, cases={"only": X})


@pytest.mark.parametrize("where", ["make", "original", "cases"])
def test_an_error_while_recording_leaves_the_old_recording(studio, where):
    def cases():
        yield X
        yield X + 1 if where != "cases" else 1 / 0

    def original(x):
        return np.sin(x) if where != "original" or x.mean() < 0.5 else 1 / 0

    studio.record(np.cos, X)
    before = studio.file.read_bytes()
    with pytest.raises(ZeroDivisionError):
        studio.record_from(lambda: original if where != "make" else 1 / 0, np.sin, cases=cases())
    assert studio.file.read_bytes() == before
    assert {each.name for each in studio.file.parent.iterdir()} == {"1.recording", ".gitattributes"}


def centred(x):
    return x - x.mean(dtype=x.dtype)


def centred_otherwise(x):
    return x - x[::-1].cumsum()[-1] / x.dtype.type(len(x))


@pytest.mark.parametrize("post", [None, lambda y: y * 3])
def test_noise_excuses_what_it_would_with_the_original(studio, post):
    x = normal(64) + np.float32(30_000.123)
    live = compare(centred, centred_otherwise, x, post=post)
    studio.record(centred, x, post=post)
    assert studio.passes(centred_otherwise, x, post=post).excused == live.excused > 0
    assert studio.check(lambda x: centred(x) + 0.2, x, post=post).failed


def ill_conditioned():
    rotation = np.linalg.qr(normal(12, 12, dtype=np.float64))[0]
    return rotation * np.logspace(0, -13, 12) @ rotation.T, normal(12, dtype=np.float64)


def solved_backwards(a, b):
    return np.linalg.solve(a[::-1, ::-1], b[::-1])[::-1]


def test_movement_is_found_by_the_values_whatever_the_name_and_not_after_another_post(studio):
    a, b = ill_conditioned()
    assert compare(np.linalg.solve, solved_backwards, a, b).excused
    studio.record(lambda a, b: (np.linalg.solve(a, b), b), a, b)
    named = dataclasses.make_dataclass("Named", ["x", "b"], bases=(tuple,), init=False)
    assert studio.passes(lambda a, b: named((solved_backwards(a, b), b)), a, b).excused
    assert studio.check(lambda a, b: (solved_backwards(a, b), b), a, b, post=lambda out: out[0] * 1e-9).failed


def test_max_error_ratio_needs_no_new_recording(studio):
    x = np.abs(normal(200, 3000))
    studio.record(lambda x: x.sum(1), x)
    for candidate in (lambda x: x[:, ::-1].copy().sum(1), lambda x: x.cumsum(1)[:, -1]):
        live = compare(lambda x: x.sum(1), candidate, x, max_error_ratio=3)
        stored = studio.check(candidate, x, max_error_ratio=3)
        assert (stored.kind, stored.error_ratio) == (live.kind, live.error_ratio)
    assert stored.failed


def test_a_given_truth_is_recorded_too(studio):
    def casting(x):
        return np.exp(x.astype(np.float32))

    studio.record(casting, X, truth=np.exp, max_error_ratio=3)
    assert studio.passes(casting, X, truth=lambda x: 1 / 0, max_error_ratio=3).error_ratio == pytest.approx(1)
    with pytest.raises(PerfguardError, match="was made with truth=, unlike this check"):
        studio.check(casting, X)


def test_a_bug_that_16_bits_hide(studio):
    x = normal(40, 50, dtype=np.float16)
    studio.record(np.tanh, x)
    studio.passes(lambda x: np.tanh(x.astype(np.result_type(x, np.float32))).astype(x.dtype), x)
    assert "when both run in float64" in studio.check(lambda x: np.tanh(x * 1.002), x).message


def test_a_change(studio):
    def step(weights, gradient, rate=1e-5):
        weights -= rate * gradient

    studio.record(step, X, X[::-1].copy())
    studio.passes(lambda w, g: np.subtract(w, g * np.float32(1e-5), out=w), X, X[::-1].copy())
    assert "change of weights" in studio.check(lambda w, g: step(w, g, 2e-5), X, X[::-1].copy()).message
    studio.record(np.sin, X)
    assert "which the recorded reference leaves alone" in studio.check(lambda x: np.sin(x, out=x), X).message


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_the_candidate_starts_where_the_original_did_and_later_draws_repeat(studio, draw):
    def cases():
        np.random.seed(0)
        random.seed(0)
        for _ in range(3):
            yield draw()

    studio.record(lambda x: x + draw(), cases=cases())
    after = draw()
    studio.passes(lambda x: draw() + x, cases=cases())
    assert draw() == after
    studio.record(lambda x: x + draw(), X)
    draw()
    studio.passes(lambda x: draw() + x, X)
    assert studio.check(lambda x: 2 * draw() + x, X).failed


def test_making_the_original_draws_nothing_from_the_tests_inputs(studio):
    def cases():
        yield np.random.rand(3)

    np.random.seed(0)
    assert not studio.record_from(lambda: np.random.rand() and np.sin, np.sin, cases=cases()).failed
    np.random.seed(0)
    studio.passes(np.sin, cases=cases())


def running_total():
    total = np.zeros(3, np.float32)
    return lambda x: np.add(total, x, out=total, casting="unsafe").copy()


def test_an_original_with_state_gets_one_call_for_each_case(studio):
    cases = [normal(3, seed=seed) for seed in range(4)]
    assert not studio.record_from(running_total, running_total(), cases=cases).failed
    studio.passes(running_total(), cases=cases)
    assert studio.check(np.copy, cases=cases).case == 1
    shared = running_total()
    with pytest.raises(PerfguardError, match="cannot make a second one with a state of its own"):
        studio.record_from(lambda: shared, running_total(), cases=cases)


def scheduled(rate_at):
    steps = itertools.count(1)
    return lambda x: x * x.dtype.type(rate_at(next(steps)))


def test_state_that_shows_slowly_or_late_is_neither_moved_nor_taken_for_noise(studio):
    for rate_at in (lambda step: 0.5 ** (step // 12), lambda step: 0.99999**step):
        make = functools.partial(scheduled, rate_at)
        assert not studio.record_from(make, make(), cases=[X] * 30).failed
    assert studio.check(scheduled(lambda step: 0.9999**step), cases=[X] * 30).failed
    assert studio.check(scheduled(lambda step: 0.99999**step * (1 + 3e-4 * (step == 1))), cases=[X] * 30).case == 0


def test_a_second_original_that_does_not_fit_costs_only_the_evidence(studio):
    makers = iter([lambda: scheduled(lambda _: 2), lambda: 1 / 0])
    assert not studio.record_from(lambda: next(makers)(), lambda x: x + x, cases=[X, X]).failed
    message = studio.check(lambda x: x + x, cases=[X, X], max_error_ratio=3).message
    assert "a second one could not be made: ZeroDivisionError" in message


def test_an_output_that_is_waived_may_move(studio):
    def original(x):
        return {"y": np.sin(x), "id": np.random.default_rng().random()}

    options = {"cases": [X, X + 1, X + 2], "per_output": {"id": {"check": False}}}
    studio.record(original, **options)
    studio.passes(original, **options)


def test_a_share_is_pooled_over_the_cases(studio):
    cases = {f"n{number}": np.array([number, 0.5]) for number in range(10)}
    studio.record(np.copy, cases=cases)
    studio.passes(lambda x: x + (x[0] == 0) * np.array([1, 0]), cases=cases, min_top1=0.9)
    outcome = studio.check(lambda x: x * (1 - 2 * (x[0] in (3, 7))), cases=cases, min_top1=0.9)
    assert "on 2 of 10 cases" in outcome.message


def test_the_users_own_check_and_strictness(studio):
    studio.record(np.sin, X)
    studio.passes(np.cos, X, check=lambda one, other: one.shape == other.shape)
    assert "strict" in studio.check(lambda x: np.sin(x).tolist(), X, strict=["array"]).message
    assert "strict" in studio.check(lambda x: np.sin(x, dtype=np.float64), X, strict=["dtype"]).message


def test_an_adapted_original(studio):
    assert not studio.record_from(lambda: adapt(np.sin, np.transpose, np.transpose), np.sin, X).failed


@dataclasses.dataclass
class Found:
    scores: np.ndarray
    label: str


class Fields(dict):
    __getattr__ = dict.get


def test_outputs_come_back_without_their_classes(studio):
    def original(x):
        return Found(x + 1, "a"), Fields(y=x * 2), {"when": datetime.date(2020, 1, 2), "seen": {"a", "b"}}, None

    studio.record(original, X)
    studio.passes(original, X, post=lambda out: (out[0].scores, out[1].y, out[1]["y"]))
    with pytest.raises(AttributeError, match="a recording keeps no methods or properties"):
        studio.check(original, X, post=lambda out: out[0].best())
    assert studio.check(lambda x: (Found(x + 1, "b"), *original(x)[1:]), X).failed


def test_an_output_that_is_no_data_is_refused(studio):
    with pytest.raises(PerfguardError, match=r"returns a _thread.lock, which a recording cannot hold.*adapt"):
        studio.record(lambda x: (x, threading.Lock()), X, post=lambda out: out[0])
    assert not studio.file.exists()


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


def changed_at(index, value):
    x = X.copy()
    x[index] = value
    return x


def inputs(x=X, settings=None, **others):
    given = {"mode": Mode.FAST, "steps": 3, "words": ["a", "b"], "f": np.sin, "kind": np.dtype("f4"), **others}
    return case(x, settings or SimpleNamespace(eps=1e-8), **given)


class Settings:
    def __init__(self, eps):
        self.eps = eps


@pytest.mark.parametrize(
    ("today", "text"),
    [
        (inputs(changed_at((2, 3), 7)), "x[2, 3] is 7.0, and was recorded as"),
        (inputs(X[:5]), "x: the recording has shape (6, 5), the test (5, 5)"),
        (inputs(X.astype(np.float64)), "x is of float64, and was recorded in float32"),
        (inputs(settings=Settings(2e-8)), "settings.eps is 2e-08, and was recorded as 1e-08"),
        (inputs(mode=Mode.EXACT), "mode is '<Mode.EXACT: 2>'"),
        (inputs(steps=4), "steps is 4, and was recorded as 3"),
        (inputs(words=["a", "c"]), "words[1] is 'c'"),
        (inputs(f=lambda x: x), "f is '<lambda>'"),
        (inputs(kind=np.dtype("f8")), "kind is"),
        (inputs(more=1), "only the test has the input more"),
    ],
)
def test_other_inputs_are_named(studio, today, text):
    def original(x, settings, **_):
        return np.ones(2)

    studio.record(original, cases={"first": inputs(), "second": inputs()})
    with pytest.raises(PerfguardError) as raised:
        studio.check(original, cases={"first": inputs(), "second": today})
    assert f"is for other inputs: in case 'second', {text}" in str(raised.value)
    assert str(raised.value).endswith("Record it.")


def test_a_path_goes_by_the_contents_of_its_file(studio, tmp_path):
    for name, text in {"a": "12", "b": "12", "c": "13"}.items():
        (tmp_path / name).write_text(text)
    studio.record(lambda path: len(path.read_text()), tmp_path / "a")
    studio.passes(lambda path: 2, tmp_path / "b")
    with pytest.raises(PerfguardError, match="for other inputs: path is"):
        studio.check(lambda path: 2, tmp_path / "c")


def test_more_and_fewer_cases(studio):
    studio.record(abs, cases=[1, 2, 3])
    with pytest.raises(PerfguardError, match="has 3 cases, and this check has only 2"):
        studio.check(abs, cases=[1, 2])
    with pytest.raises(PerfguardError, match="has 3 cases, and this check has only 1"):
        studio.check(abs, 1)
    with pytest.raises(PerfguardError, match="has only 3 cases, and none for case 3"):
        studio.check(abs, cases=[1, 2, 3, 4])


def test_the_candidate_gets_the_stored_values_in_todays_layout(studio):
    def bits(x, items):
        return np.ascontiguousarray(x).view(np.int32), np.array(items).view(np.int64)

    def candidate(x, items):
        assert x.flags.f_contiguous and type(items) is list
        return bits(x, items)

    studio.record(bits, X, [0.1, 0.2])
    today = np.asfortranarray(np.nextafter(X, np.float32(9)))
    kept = today.copy()
    assert "so the candidate got those" in studio.passes(candidate, today, [0.1, 0.2 + 3e-17]).notes[0]
    np.testing.assert_array_equal(today, kept)
    assert not studio.passes(bits, X, [0.1, 0.2]).notes


@pytest.mark.parametrize("option", ["vary", "min_speedup", "max_slowdown", "max_memory_ratio"])
def test_what_needs_the_original_is_refused_before_it_is_made(studio, option):
    with pytest.raises(PerfguardError, match=f"^{option} needs the original"):
        studio.record_from(lambda: 1 / 0, np.sin, X, **{option: True if option == "vary" else 2})


def test_measure_times_nothing(studio):
    outcome = studio.record(np.sin, X, measure=True)
    assert outcome.timing is None and "has timed nothing" in outcome.notes[0]


def test_misuse():
    reference = recorded(lambda: np.sin)
    for misuse in (
        lambda: compare(np.sin, reference, X),
        lambda: adapt(reference),
        lambda: batch_vs_loop(reference, X),
    ):
        with pytest.raises(PerfguardError, match="can only be the reference of compare"):
            misuse()
    for original in (centred, adapt(centred), X):
        with pytest.raises(PerfguardError, match="Put `lambda:` before it"):
            recorded(original)
    with pytest.raises(PerfguardError, match="needs the path of a folder"):
        recorded(lambda: np.sin, path="")
