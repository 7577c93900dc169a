"""One verdict from many cases."""

import copy
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from helpers import command, compare, load, normal, passes
from torch import nn

from pytest_perfguard import PerfguardError, PerfguardFailure, batch_vs_loop, calls_to, case, load_bundle
from pytest_perfguard import compare as raising_compare
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.comparison import over_cases
from pytest_perfguard.inputs import given
from pytest_perfguard.options import Options
from pytest_perfguard.running.runtime import CasesTried, Runtime

ROWS = [normal(4, seed=seed) for seed in range(10)]


def same(x):
    return x + 0


def wrong_on(*numbers, by=1.0):
    return lambda x: x + by * any(np.array_equal(x, ROWS[number]) for number in numbers)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failure_of(*args, **options):
    with pytest.raises(PerfguardFailure) as raised:
        raising_compare(*args, **options)
    return raised.value


def replayed(failure):
    replay = command("-m", "pytest_perfguard", "replay", "--trust", failure.result.bundle)
    assert replay.returncode == 1 and "The failure reproduces" in replay.stdout, replay.stdout + replay.stderr
    return replay.stdout


def test_each_spelling_of_a_case():
    seen = []
    cases = [1, (2, 3), case(4, b=5), [6, 7], {"a": 8}, ()]
    passes(lambda *args, **kwargs: seen.append((args, kwargs)) or 1, lambda *_, **__: 1, cases=cases, kwargs={"k": 0})
    assert [args for args, _ in seen] == [(1,), (2, 3), (4,), ([6, 7],), ({"a": 8},), ()]
    assert [kwargs for _, kwargs in seen] == [{"k": 0}] * 2 + [{"b": 5, "k": 0}] + [{"k": 0}] * 3


def test_the_first_case_that_differs_ends_the_check():
    read = []
    outcome = compare(same, wrong_on(3, 6), cases=(read.append(x) or x for x in ROWS))
    assert outcome.message.startswith("candidate differs from reference on case 3; the 3 before it agree")
    assert (outcome.result().case, outcome.case, outcome.cases, len(read)) == (3, 3, 4, 4)


def test_a_pass_has_the_worst_case_by_name():
    outcome = passes(same, wrong_on(2, by=0.01), cases=dict(zip("abcd", ROWS, strict=False)), atol=0.1)
    assert (outcome.result().case, outcome.found) == ("c", "4 cases")
    assert outcome.diff.max_abs == pytest.approx(0.01, rel=1e-4)


def test_one_case_is_the_same_check_as_its_arguments():
    for options in ({}, {"vary": True}):
        one, other = (
            compare(np.abs, same, np.abs(ROWS[0]), **options),
            compare(np.abs, same, cases=[np.abs(ROWS[0])], **options),
        )
        assert (one.kind, one.diff.max_abs) == (other.kind, other.diff.max_abs)


def test_cases_are_dropped():
    made = []

    def cases():
        for seed in range(20):
            gc.collect()
            assert sum(each() is not None for each in made) <= 2
            made.append(weakref.ref(x := normal(5_000_000, seed=seed) if seed < 4 else normal(5, seed=seed)))
            yield x

    passes(np.sum, np.sum, cases=cases())


def test_a_generator_may_reuse_its_buffer():
    def cases():
        buffer = np.empty(3_000_000)
        for value in (1.0, -1.0, 2.0):
            buffer[:] = value
            yield buffer

    failure = failure_of(lambda x: x[:2] > 0, lambda x: x[:2] != 0, cases=cases(), min_close_share=0.9)
    assert load_bundle(failure.result.bundle).args[0][0] == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": []}, "cases= is empty"),
        ({"cases": iter(())}, "cases= is empty"),
        ({"cases": ROWS[0]}, "not a ndarray"),
        ({"cases": torch.ones(2)}, "not a Tensor"),
        ({"cases": "abc"}, "not a str"),
        ({"cases": case(1)}, "put it in a list"),
        ({"cases": {1, 2}}, "has no order"),
        ({"cases": [case(x=1)], "kwargs": {"x": 2}}, "both give 'x'"),
        ({"cases": [np.array([np.nan])] * 2}, "nothing to compare"),
    ],
)
def test_bad_cases(options, message):
    with pytest.raises(PerfguardError, match=message):
        compare(same, same, **options)


def test_cases_stand_in_place_of_arguments_and_only_in_compare():
    with pytest.raises(PerfguardError, match="either arguments or cases="):
        compare(same, same, 1, cases=[1])
    with pytest.raises(PerfguardError, match="takes no cases="):
        batch_vs_loop(same, ROWS[0], cases=[1])


def test_keywords_are_not_taken_for_named_cases():
    with pytest.raises(PerfguardError, match="give kwargs= in its place"):
        compare(lambda x, scale=1: x * scale, lambda x, scale=1: x, cases={"x": ROWS[0], "scale": 2.0})


def test_a_key_of_per_output_has_to_fit_in_one_case():
    def side(debug):
        return lambda x, cache=None: {"y": x, **({} if cache is None else {"debug": debug})}

    cases, waived = [case(ROWS[0]), case(ROWS[1], cache=ROWS[2])], {"check": False}
    passes(side(1), side(2), cases=cases, per_output={"debug": waived, "change of cache": waived}, vary=["values"])
    for key in ("debag", "change of cash"):
        with pytest.raises(PerfguardError, match=f"per_output has '{key}'"):
            compare(side(1), side(1), cases=cases, per_output={key: waived})
    assert "Did you mean 'debug'" in compare(side(1), side(2), cases=cases, per_output={"debag": waived}).message


def test_a_case_with_nothing_to_compare_is_no_error_beside_others():
    passes(same, same, cases=[np.array([np.nan]), ROWS[0]])


def notes_of(kind, *args, **options):
    with pytest.raises(kind) as raised:
        raising_compare(*args, **options)
    return "\n".join(raised.value.__notes__)


def test_an_exception_names_its_case():
    assert "on case 'zero'" in notes_of(ZeroDivisionError, same, lambda x: x // x, cases={"one": 1, "zero": 0})
    assert "when it was asked for case 1" in notes_of(ZeroDivisionError, same, same, cases=(1 // x for x in (1, 0)))
    assert "this was on case 1" in notes_of(ZeroDivisionError, same, same, cases=[1, 0], post=lambda y: 1 // y)
    assert "cases=map(tuple" in notes_of(TypeError, np.add, np.add, cases=[[1, 2]])
    assert "case(**each)" in notes_of(TypeError, lambda a, b: a, same, cases=[{"a": 1, "b": 2}])


def test_a_data_loader_and_a_dataset():
    dataset = torch.utils.data.TensorDataset(torch.randn(6, 2), torch.randn(6, 2))
    assert passes(torch.add, torch.add, cases=map(tuple, torch.utils.data.DataLoader(dataset, 4))).cases == 2
    assert passes(torch.add, torch.add, cases=dataset).cases == 6


SCORES = {
    f"s{number}": np.float32([1, 0.999 if number in (2, 5) else 0, -1]) * (100 if number == 7 else 1)
    for number in range(20)
}


def nudged(x):
    return x + np.float32([0, 0.01, 0.01]) * np.abs(x).max()


def test_shares_pool_over_all_cases():
    assert passes(same, nudged, cases=SCORES, min_top1=0.9).found == "20 cases (2 missed)"
    passes(np.argmax, lambda x: np.argmax(nudged(x)), cases=SCORES, min_close_share=0.9)
    assert compare(np.argmax, lambda x: np.argmax(nudged(x)), cases=SCORES, min_close_share=0.91).failed
    passes(lambda x: str(x.argmax()), lambda x: str(nudged(x).argmax()), cases=SCORES, min_close_share=0.9)


def test_a_pooled_failure_lists_the_missed_and_the_furthest_and_replays():
    failure = failure_of(same, nudged, cases=SCORES, min_top1=0.95)
    text = str(failure)
    assert "on 2 of 20 cases, of which the worst is case 's2'" in text and failure.result.case == "s2"
    assert "over all cases, top-1 agrees on 18 of 20 rows" in text
    assert "missed    's2', 's5'" in text and "furthest  's7' (1.0e+00)" in text
    assert list(load_bundle(failure.result.bundle).cases) == ["s2", "s5"]
    assert "18 of 20 rows" in (again := replayed(failure)) and "on 2 of 2 stored cases" in again


def test_a_bundle_without_room_for_all_that_missed_keeps_the_share(monkeypatch):
    monkeypatch.setattr(over_cases, "_MOST_STORED", 1)
    assert "9 of 10 rows" in replayed(failure_of(same, nudged, cases=SCORES, min_top1=0.95))


def test_other_rules_hold_for_each_case():
    zeroed = lambda x: x * (not np.array_equal(x, ROWS[9]))  # noqa: E731
    for rule in ({"min_snr": 5}, {"min_cosine": 0.5}):
        assert compare(same, zeroed, cases=ROWS, min_top1=0.5, **rule).case == 9
    assert compare(same, lambda x: x * np.nan if np.array_equal(x, ROWS[9]) else x, cases=ROWS, min_top1=0.5).case == 9


def test_vary_starts_from_the_first_case_that_holds_by_itself():
    passes(same, nudged, cases=[SCORES["s2"], SCORES["s0"]], min_top1=0.5, vary=["layout"])
    outcome = compare(np.abs, same, cases=map(np.abs, ROWS), vary=True)
    assert "on a varied input" in outcome.message and outcome.result().case is None


def test_each_case_goes_on_from_the_references_random_state():
    seen = []

    def cases():
        for _ in range(3):
            yield random.random()

    random.seed(0)
    passes(lambda x: seen.extend([x, random.random()]) or seen[-1], lambda x: random.random(), cases=cases())
    seen.append(random.random())
    random.seed(0)
    assert seen == [random.random() for _ in range(7)]


class Smoother(nn.Module):
    def __init__(self, remembers=True, tail=0):
        super().__init__()
        self.remembers = remembers
        self.register_buffer("tail", None if tail is None else torch.zeros(1))

    def forward(self, chunk):
        smoothed = chunk + (0 if self.tail is None else self.tail)
        self.tail = chunk[-1:] + (0 if self.tail is None else self.tail * self.remembers)
        return smoothed


CHUNKS = [torch.from_numpy(row) for row in ROWS]


@pytest.mark.parametrize("tail", [0, None])
def test_a_module_keeps_its_buffers_from_case_to_case_and_the_users_stay(tail):
    model, outputs = Smoother(tail=tail), []
    passes(model, model, cases=CHUNKS, post=lambda y: outputs.append(y) or y)
    assert model.tail is None if tail is None else model.tail == 0
    plain = copy.deepcopy(model)
    np.testing.assert_array_equal(outputs[::2], [plain(chunk) for chunk in CHUNKS])


def test_each_timed_pass_begins_with_the_buffers_as_they_were():
    class Slots(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("used", torch.tensor(0))

        def forward(self, x):
            self.used += 1
            return x[self.used]

    assert compare(Slots(), Slots(), cases=CHUNKS[:3], measure=True, budget=0.1, threads=1).kind == "pass"


def test_evidence_leaves_the_buffers_alone():
    outcome = passes(Smoother(), Smoother(), cases=CHUNKS, max_error_ratio=1.5)
    assert outcome.cases == len(CHUNKS)


def test_a_bundle_has_the_buffers_as_they_were_before_its_case():
    failure = failure_of(Smoother(), Smoother(False), cases=CHUNKS, per_output={"change of tail": {"check": False}})
    assert failure.result.case == 2 and "not captured" not in str(failure)
    assert "on case 2" in replayed(failure)


def test_an_export_that_froze_a_buffer_fails_on_its_second_case():
    assert compare(Smoother().eval(), load("onnxruntime", Smoother().eval()), cases=CHUNKS).case == 1


def test_a_bundle_says_if_it_lacks_a_closures_earlier_state():
    def counting(step):
        calls = []
        return lambda x: calls.append(1) or x + step * (len(calls) > 2) * len(calls)

    assert "the state that the candidate may keep" in str(failure_of(same, counting(1), cases=ROWS))
    assert "not captured" not in str(failure_of(same, wrong_on(3), cases=ROWS))


def test_a_training_run_names_the_step_and_the_parameter():
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)

    def step(model, optimiser, x):
        optimiser.zero_grad()
        model(x).square().sum().backward()
        optimiser.step()

    def forgets_the_bias_later(model, optimiser, x):
        bias, is_late = model.bias.detach().clone(), bool(optimiser.state) and optimiser.state[model.bias]["step"] >= 3
        step(model, optimiser, x)
        model.bias.data = bias if is_late else model.bias.data

    def training():
        for x in CHUNKS:
            yield model, optimiser, x
            step(model, optimiser, x)

    failure = failure_of(step, forgets_the_bias_later, cases=training())
    assert "on case 3" in str(failure) and "change of model.bias" in str(failure)
    replayed(failure)
    passes(step, step, cases=training(), measure=True, budget=0.05, threads=1)


def test_a_bundle_holds_a_side_that_picks_its_attention():
    from torch.nn.attention import SDPBackend

    def with_backend(backend):
        return lambda x: x + int(backend)

    replayed(failure_of(with_backend(SDPBackend.MATH), with_backend(SDPBackend.FLASH_ATTENTION), cases=ROWS))


def test_gradients():
    def detaches_on_negatives(x):
        return x.detach() * x if x[0] < 0 else x * x

    cases = [chunk.abs() for chunk in CHUNKS[:3]] + [-CHUNKS[0].abs()]
    assert compare(torch.square, detaches_on_negatives, cases=cases, grad=True).case == 3


def test_one_timed_call_is_one_pass(pretend):
    quick, slow = pretend(0.001), pretend(0.004)
    cases = (each for each in [(1,), (1, 2), case(1, b=2)])
    outcome = compare(
        lambda *_, **__: quick(), lambda *args, b=0: slow() if b else quick(), cases=cases, max_slowdown=1.5
    )
    assert outcome.kind == "speed" and outcome.result().seconds == pytest.approx((0.003, 0.006))


def test_memory_is_that_of_the_dearest_case_and_its_bundle_replays():
    def wasteful(size):
        return np.ones(size) if size < 200_000 else np.ones(3 * size)[:size].copy()

    failure = failure_of(np.ones, wasteful, cases=[100_000] * 30 + [200_000], max_memory_ratio=2)
    assert "4.00x the memory" in str(failure) and failure.result.case is None
    replayed(failure)


def test_cases_that_are_kept_have_a_limit(monkeypatch):
    monkeypatch.setattr(given, "MOST_KEPT_BYTES", 40)
    passes(same, same, cases=ROWS)
    with pytest.raises(PerfguardError, match="min_speedup keeps the cases in memory, and at case 2"):
        compare(same, same, cases=ROWS, min_speedup=0.1)


def test_progress():
    steps = []
    assertion = Assertion(
        "compare",
        dict.fromkeys(("reference", "candidate"), same),
        (),
        Options(),
        cases=given.GivenCases.of(ROWS[:2], {}),
    )
    CHECKS["compare"].run(assertion, Runtime(progress=lambda step, _: steps.append(step)))
    assert steps == [CasesTried(0, 2), CasesTried(1, 2)]


def test_calls_to_gives_what_a_submodule_received_then():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True)), -torch.ones(9, 2)
    model[1].register_forward_pre_hook(lambda _, args: args[0].mul_(2))
    (captured,) = calls_to(model[1], lambda: model(x))
    assert torch.equal(captured.args[0], model[0](x)) and len(model[1]._forward_pre_hooks) == 1
    passes(model[1], model[1], cases=[captured])


class Owner:
    def method(self, x):
        return x

    @staticmethod
    def static(x):
        return x

    @classmethod
    def of_class(cls, x):
        return x


@pytest.mark.parametrize("name", ["method", "static", "of_class"])
def test_calls_to_a_method(name):
    before, owner = vars(Owner)[name], Owner()
    (captured,) = calls_to(f"{__name__}.Owner.{name}", lambda: getattr(owner, name)(x=3))
    assert (len(captured.args), captured.kwargs) == (name == "method", {"x": 3}) and vars(Owner)[name] is before


def test_calls_to_leaves_nothing_behind_after_an_exception():
    model, real = nn.Identity(), np.empty
    for target in (model, "numpy.empty"):
        with pytest.raises(ZeroDivisionError):
            calls_to(target, lambda: (model(np.ones(1)), np.empty(np.array([1])), 1 / 0))
    assert not (model._forward_pre_hooks or model._forward_pre_hooks_with_kwargs) and np.empty is real


@pytest.mark.parametrize(
    ("target", "run", "message"),
    [
        (nn.Identity(), int, "the Identity was never called"),
        ("math.sqrt", int, "'math.sqrt' was never called"),
        ("math.root", int, "cannot find 'math.root'"),
        ("sqrt", int, "cannot find 'sqrt'"),
        ("math.pi", int, "needs the name of a function"),
        (np.sqrt, int, "takes a torch module or a function's dotted name"),
        ("math.sqrt", 2.0, "Put `lambda:` before it"),
    ],
)
def test_calls_to_refuses(target, run, message):
    with pytest.raises(PerfguardError, match=message):
        calls_to(target, run)


def test_captured_cases_have_a_limit(monkeypatch):
    monkeypatch.setattr(given, "MOST_KEPT_BYTES", 40)
    model = nn.Identity()
    with pytest.raises(PerfguardError, match="after 2 calls they pass the limit of 40 B"):
        calls_to(model, lambda: list(map(model, CHUNKS)))
