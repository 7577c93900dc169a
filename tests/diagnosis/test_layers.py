"""The first place at which two models part."""

import copy
import itertools
import math
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import onnxruntime
import pytest
from helpers import Page, batch_vs_loop, bundle_of, command, compare, compare_assertion, load, normal, onnx_model

from pytest_perfguard.diagnosis.layers import locate, traces
from pytest_perfguard.diagnosis.layers.findings import BuildsUp, ErrorByLayer, InStage, SearchEnded
from pytest_perfguard.running.runtime import Deadline, DiagnosisTime

X = normal(6, 8)


def chain(*operators):
    """A matrix product before each operator."""
    nodes, weights, value = [], {}, "x"
    for at, operator in enumerate(operators):
        weights[f"w{at}"] = normal(8, 8, seed=at) / 2
        output = "y" if at == len(operators) - 1 else f"a{at}"
        nodes.append(("MatMul", [value, f"w{at}"], [f"m{at}"], {"name": f"product{at}"}))
        nodes.append((operator, [f"m{at}"], [output], {"name": f"step{at}"}))
        value = output
    return onnx_model(nodes, {"x": ["n", 8]}, ["y"], weights)


def chains():
    good, bad = chain("Tanh", "Tanh", "Tanh"), chain("Tanh", "Softsign", "Tanh")
    return load("onnxruntime", good), load("onnxruntime", bad)


def session(model, **entries):
    options = onnxruntime.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def where(outcome):
    return next(line for line in outcome.message.splitlines() if line.startswith("  where"))


def shown_alone(folder):
    done = subprocess.run([sys.executable, "-I", folder / "where/show.py"], capture_output=True, text=True, check=True)
    return done.stdout, float(done.stdout.partition("max abs diff ")[2].partition(",")[0])


def test_two_onnx_models_part_at_a_node():
    outcome = compare(*chains(), X)
    assert outcome.layer == outcome.result().layer == "step1"
    assert "ONNX node step1 (Tanh); in the candidate, ONNX node step1 (Softsign)" in where(outcome)
    assert "the 3 values before it agree" in where(outcome)


def test_the_first_of_two_faults_is_the_place_and_the_second_is_listed():
    good, bad = chain(*["Tanh"] * 5), chain("Tanh", "Softsign", "Tanh", "Softsign", "Tanh")
    outcome = compare(session(good), session(bad), X)
    assert outcome.layer == outcome.result().layer == "step1"
    assert [each.spot.name for each in outcome.conclusion.find(BuildsUp).largest] == ["step3"]


def test_a_difference_that_never_reaches_the_output_is_not_the_place():
    def model(shift, last):
        nodes = [("Add", ["x", "shift"], ["a"]), ("Softmax", ["a"], ["b"]), (last, ["b"], ["y"], {"name": "last"})]
        return session(onnx_model(nodes, {"x": ["n", 8]}, ["y"], {"shift": np.float32([shift])}))

    assert compare(model(0.1, "Sqrt"), model(0.5, "Exp"), X).layer == "last"


def gelu_model():
    constants = {"root": 2**0.5, "one": 1, "half": 0.5}
    nodes = [
        ("MatMul", ["x", "w"], ["product"]),
        ("Add", ["product", "bias"], ["h"]),
        ("Div", ["h", "root"], ["d"]),
        ("Erf", ["d"], ["e"]),
        ("Add", ["e", "one"], ["p"]),
        ("Mul", ["h", "p"], ["m"]),
        ("Mul", ["m", "half"], ["g"]),
        ("MatMul", ["g", "w"], ["y"]),
    ]
    weights = {name: np.array(value, np.float32) for name, value in constants.items()}
    return onnx_model(nodes, {"x": [2, 3, 8]}, ["y"], {**weights, "w": normal(8, 8), "bias": normal(8)})


def test_a_fault_of_the_optimiser_has_its_lowest_level_and_shows_alone(tmp_path):
    sides = session(gelu_model()), session(gelu_model(), **{"optimization.enable_gelu_approximation": "1"})
    case = compare_assertion(*sides, X.reshape(2, 3, 8), rtol=0, atol=1e-5)
    bundle = bundle_of(case, tmp_path)
    text = (bundle.path / "report.txt").read_text()
    assert "onnxruntime's optimiser, from ORT_ENABLE_EXTENDED on: at ORT_ENABLE_BASIC the candidate agrees" in text
    assert "FastGelu" in text
    printed, difference = shown_alone(bundle.path)
    assert "candidate.onnx" in printed
    assert 1e-4 < difference < 1e-3  # the error of GELU's tanh form


def test_the_bundle_shows_the_place_alone_in_its_page_and_in_a_replay(tmp_path):
    import onnx

    bundle = bundle_of(compare_assertion(*chains(), X), tmp_path).path
    assert [node.op_type for node in onnx.load(bundle / "where/candidate.onnx").graph.node] == ["Softsign"]
    before = np.tanh(X @ (normal(8, 8) / 2)) @ (normal(8, 8, seed=1) / 2)
    expected = np.abs(np.tanh(before) - before / (1 + np.abs(before))).max()
    assert shown_alone(bundle)[1] == pytest.approx(expected, rel=0.01)
    page = Page((bundle / "report.html").read_text())
    assert "error by layer" in page.text.lower()
    replayed = command("-m", "pytest_perfguard", "replay", bundle)
    assert replayed.returncode == 1
    assert "where     ONNX node step1" in replayed.stdout


def test_error_by_layer_jumps_at_the_place():
    errors = compare(*chains(), X).conclusion.find(ErrorByLayer).errors
    assert [each.name for each in errors][:4] == ["product0", "step0", "product1", "step1"]
    assert all((each.error > 0.01) == each.is_past_the_place for each in errors)


def test_without_a_budget_nothing_is_searched():
    outcome = compare(*chains(), X, diagnosis_budget=0)
    assert (outcome.kind, outcome.layer) == ("mismatch", None)


def test_out_of_time_it_says_how_far_it_got(monkeypatch):
    steps, sketch_of = [], traces.sketch_of
    monkeypatch.setattr(traces, "sketch_of", lambda array: steps.append(1) or sketch_of(array))
    monkeypatch.setattr(Deadline, "has_passed", lambda _: len(steps) >= 3)
    outcome = compare(*chains(), X)
    assert (outcome.kind, outcome.layer) == ("mismatch", None)
    assert "out of time after 3 values of the reference, up to ONNX node step0" in outcome.message


class WorkClock:
    """Counts calls of functions in place of seconds, so that it reads the same on a busy machine."""

    def __init__(self):
        self.calls, self.readings = 0, []

    def now(self):
        self.readings.append(self.calls)
        return self.calls

    def count(self, *_):
        self.calls += 1


def search_on_a_work_clock(monkeypatch, sides, budget):
    clock, search, profiler = WorkClock(), locate.locate, sys.getprofile()

    def counted(*arguments):
        sys.setprofile(clock.count)
        try:
            return search(*arguments[:-1], Deadline(clock, budget))
        finally:
            sys.setprofile(profiler)

    with monkeypatch.context() as patch:
        patch.setattr(locate, "locate", counted)
        return compare(*sides, X), clock


def deep_model(steps, factors):
    """Rotations, which neither damp an error nor magnify it. ``factors`` scales some of them."""
    names, rotation = ["x", *(f"v{at}" for at in range(steps - 1)), "y"], np.linalg.qr(normal(8, 8))[0]
    nodes = [("MatMul", [names[at], f"w{at}"], [names[at + 1]]) for at in range(steps)]
    weights = {f"w{at}": rotation * np.float32(factors.get(at, 1)) for at in range(steps)}
    return session(onnx_model(nodes, {"x": ["n", 8]}, ["y"], weights))


@pytest.mark.parametrize(
    ("steps", "factors"),
    [(200, {100: 1.5}), (40, dict.fromkeys(range(40), 1.01))],
    ids=["one fault", "error builds up"],
)
def test_the_budget_bounds_every_part_of_the_search(monkeypatch, steps, factors):
    sides = deep_model(steps, {}), deep_model(steps, factors)
    compare(*chains(), X)  # The first search imports modules.
    outcome, whole = search_on_a_work_clock(monkeypatch, sides, math.inf)
    assert where(outcome) and not outcome.conclusion.find(SearchEnded)
    # Wherever the time runs out, the search goes on to its next reading of the clock, and then makes its findings.
    stretches = itertools.pairwise([*whole.readings, whole.calls])
    assert all(end - start <= max(0.2 * start, 0.05 * whole.calls) for start, end in stretches)
    for share in (0.1, 0.5, 0.9):
        outcome, clock = search_on_a_work_clock(monkeypatch, sides, share * whole.calls)
        assert clock.calls <= 1.2 * share * whole.calls
        assert "search    out of time after" in outcome.message


def test_an_optimiser_is_not_started_without_the_time_for_it(monkeypatch):
    sides = session(gelu_model()), session(gelu_model(), **{"optimization.enable_gelu_approximation": "1"})
    clock, sketch_of, search = WorkClock(), traces.sketch_of, locate.locate
    monkeypatch.setattr(traces, "sketch_of", lambda array: clock.count() or sketch_of(array))
    monkeypatch.setattr(locate, "locate", lambda *arguments: search(*arguments[:-1], Deadline(clock, 20)))
    outcome = compare(*sides, X.reshape(2, 3, 8), rtol=0, atol=1e-5)
    assert outcome.conclusion.find(SearchEnded).limit == "time"
    assert clock.calls == 2 * 9  # The input and eight nodes, of each graph as it is written.


def raising(error):
    def function(*_):
        raise error

    return function


def test_out_of_memory_it_says_so(monkeypatch):
    monkeypatch.setattr(traces, "sketch_of", raising(MemoryError()))
    assert compare(*chains(), X).conclusion.find(SearchEnded).limit == "memory"


@pytest.mark.parametrize("part", ["Matching", "outcome_of"])
def test_a_search_that_breaks_leaves_the_verdict(monkeypatch, caplog, part):
    monkeypatch.setattr(locate, part, raising(KeyError()))
    assert compare(*chains(), X).kind == "mismatch"
    assert "the search for the place of a mismatch broke off" in caplog.text


def test_later_failures_of_a_run_get_less_time():
    left = [DiagnosisTime(earlier).left_of(20) for earlier in (0, 60, 120, 600)]
    assert left == pytest.approx([20, 20, 5, 0.2])


def test_no_time_is_spent_on_an_expected_failure(run_tests):
    source = """
        from helpers import onnx_model
        from pytest_perfguard import PerfguardFailure, get_backend

        @pytest.mark.parametrize("layer", ["y", pytest.param(None, marks=pytest.mark.xfail(raises=PerfguardFailure))])
        def test(perfguard, layer):
            models = (onnx_model([(each, ["x"], ["y"])], {"x": [4]}, ["y"]) for each in ("Tanh", "Softsign"))
            with pytest.raises(PerfguardFailure) as failure:
                perfguard.compare(*map(get_backend("onnxruntime").load, models), np.arange(4, dtype="float32"))
            assert failure.value.result.layer == layer
    """
    run_tests(source).assert_outcomes(passed=1, xpassed=1)


def test_activations_are_not_all_kept():
    def model(odd):
        names = ["x", *(f"v{at}" for at in range(99)), "y"]
        nodes = [("Tanh" if at == odd else "Sin", [names[at]], [names[at + 1]]) for at in range(100)]
        return load("onnxruntime", onnx_model(nodes, {"x": [512, 512]}, ["y"]))

    x, sides = normal(512, 512), (model(None), model(1))
    tracemalloc.start()
    try:
        outcome, peak = compare(*sides, x, diagnosis_budget=120), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcome.layer == "v1"
    assert peak < 40 * x.nbytes  # of 200 values


def test_plain_numpy_functions_get_no_word_about_layers():
    message = compare(np.sin, np.cos, X).message
    assert "  where " not in message
    assert "  search " not in message


def test_a_model_against_a_function_without_steps_says_why_there_is_no_place():
    assert "no layer can be named: the reference runs no torch or jax code" in compare(np.sin, chains()[0], X).message


def test_rows_begin_to_depend_on_each_other_at_a_node():
    nodes = [
        ("Tanh", ["x"], ["a"]),
        ("Softmax", ["a"], ["b"], {"axis": 0, "name": "across"}),
        ("Exp", ["b"], ["y"]),
    ]
    outcome = batch_vs_loop(session(onnx_model(nodes, {"x": ["n", 8]}, ["y"])), X)
    assert outcome.layer == "across"
    assert "rows begin to depend on each other in ONNX node across" in where(outcome)


@pytest.mark.full_install
class TestFrameworks:
    @pytest.fixture
    def torch(self):
        import torch

        torch.manual_seed(0)
        return torch

    @pytest.fixture
    def net(self, torch):
        nn = torch.nn
        blocks = [nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)) for _ in range(3)]
        return nn.Sequential(*blocks, nn.Linear(8, 4)).eval()

    @pytest.fixture
    def other_activation(self, torch, net):
        changed = copy.deepcopy(net)
        changed[1][1] = torch.nn.SiLU()
        return changed

    @pytest.fixture
    def no_bias(self, net):
        changed = copy.deepcopy(net)
        changed[1][0].bias = None
        return changed

    def test_two_modules(self, net, other_activation, no_bias):
        outcome = compare(net, other_activation, X)
        assert outcome.layer == "1.1"
        assert "1.1 (GELU); in the candidate, 1.1 (SiLU)" in where(outcome)
        assert compare(net, no_bias, X).layer == compare(no_bias, net, X).layer == "1.0"

    def test_the_model_and_its_hooks_stay_as_they_were(self, torch, net, other_activation):
        net[0].register_forward_hook(lambda _module, _inputs, output: output * 1)
        before = [(dict(each._forward_hooks), dict(each._forward_pre_hooks), each.training) for each in net.modules()]
        weights = copy.deepcopy(net.state_dict())
        assert compare(net, other_activation, X).layer == "1.1"
        assert before == [(each._forward_hooks, each._forward_pre_hooks, each.training) for each in net.modules()]
        assert all(torch.equal(weights[name], value) for name, value in net.state_dict().items())

    def test_an_export_of_another_module_has_its_node_and_its_stage(self, net, other_activation, tmp_path):
        outcome = compare(net, load("onnxruntime", other_activation), X)
        assert outcome.layer == "1.1"
        assert outcome.conclusion.find(InStage).stage.kind == "module"

    def test_a_fault_of_the_export(self, torch, tmp_path):
        class Scale(torch.nn.Module):
            def forward(self, x):
                return x * (3 if torch.compiler.is_exporting() else 2)

        nn = torch.nn
        net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), Scale(), nn.Sigmoid(), nn.Linear(8, 2)).eval()
        bundle = bundle_of(compare_assertion(net, load("onnxruntime", net), X), tmp_path).path
        text, line = (bundle / "report.txt").read_text(), Scale.forward.__code__.co_firstlineno + 1
        assert f"where     2 (Scale, test_layers.py:{line}), ONNX node node_mul" in text
        assert "stage     the export: the candidate's module agrees" in text
        printed, difference = shown_alone(bundle)
        assert "reference.pt" in printed
        assert "candidate.onnx" in printed
        assert difference == pytest.approx(net[:2](torch.from_numpy(X)).abs().max().item(), rel=0.01)

    @pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The .grad attribute")
    def test_scripted_and_compiled_modules(self, torch, net, no_bias):
        assert compare(net, torch.jit.script(no_bias), X).layer == "1.0"
        assert compare(torch.jit.script(net), no_bias, X).layer == "1.0"
        assert compare(torch.compile(net, backend="eager"), no_bias, X).layer == "1.0"

    def test_a_fault_of_the_compiler_is_a_stage(self, torch, net):
        def careless(graph, _):
            return lambda *args: [each * 1.1 for each in graph(*args)]

        outcome = compare(net, torch.compile(net, backend=careless), X)
        assert outcome.layer is None
        assert re.search("stage     .* chose: the candidate agrees with backend='aot_eager'", outcome.message)

    def test_a_fault_that_only_jit_shows_is_a_stage(self):
        import jax

        def careless(x):
            return jax.numpy.tanh(x) * (1.1 if isinstance(x, jax.core.Tracer) else 1)

        outcome = compare(jax.numpy.tanh, jax.jit(careless), jax.numpy.asarray(X))
        assert "stage     compiling or fusing: the candidate agrees when it runs one operation" in outcome.message

    def test_plain_functions_part_at_an_operation_and_a_line(self, torch):
        def reference(x):
            y = x.exp()
            z = y.std(1)
            return z.log()

        outcome = compare(reference, lambda x: x.exp().std(1, correction=0).log(), torch.from_numpy(X))
        assert outcome.layer == f"test_layers.py:{reference.__code__.co_firstlineno + 2}"
        assert "where     std (" in where(outcome)

    def test_a_port_to_jax_with_other_padding_in_one_layer(self, torch):
        import jax

        strides = [1, 1, 2, 1]
        convolutions = [torch.nn.Conv2d(4, 4, 3, stride, padding=1, bias=False) for stride in strides]
        net = torch.nn.Sequential(*(layer for each in convolutions for layer in (each, torch.nn.ReLU()))).eval()

        @jax.jit
        def port(x):
            for each, stride in zip(convolutions, strides, strict=True):
                x = jax.nn.relu(jax.lax.conv(x, each.weight.detach().numpy(), (stride, stride), "SAME"))
            return x

        outcome = compare(net, port, normal(2, 4, 8, 8))
        assert outcome.layer == "4"
        assert "4 (Conv2d); in the candidate, conv_general_dilated (test_layers.py:" in where(outcome)

    def test_a_fused_pair_is_named_only_as_far_as_can_be_told(self, torch):
        nn = torch.nn
        net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 3)).eval()
        net[1].running_var.uniform_(0.5, 2)

        def folded_with(change):
            changed = copy.deepcopy(net)
            change(changed)
            return nn.Sequential(nn.utils.fuse_conv_bn_eval(changed[0], changed[1]), *changed[2:]).eval()

        x = normal(2, 3, 8, 8)
        assert compare(net, folded_with(lambda model: model[0].weight.data.mul_(torch.rand(3, 3))), x).layer == "0"
        outcome = compare(net, folded_with(lambda model: model[1].running_var.add_(1)), x)
        assert outcome.layer is None
        assert "from 0 (Conv2d) to 1 (BatchNorm2d)" in where(outcome)

    def test_after_quantisation_the_layers_that_add_most_are_listed(self, torch, tmp_path):
        from onnxruntime.quantization import quantize_dynamic

        model = chain(*["Tanh"] * 4)
        quantize_dynamic(copy.deepcopy(model), tmp_path / "int8.onnx")
        outcome = compare(session(model), load("onnxruntime", tmp_path / "int8.onnx"), X)
        assert outcome.layer is None
        assert "no single step: error builds up over 4 places" in where(outcome)
        assert all(each.spot.name.startswith("product") for each in outcome.conclusion.find(BuildsUp).largest)

    def test_rows_mix_in_a_module(self, torch):
        nn = torch.nn
        net = nn.Sequential(nn.Linear(8, 8), nn.Softmax(0), nn.Linear(8, 2)).eval()
        assert batch_vs_loop(net, X).layer == "1"

    @pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
    def test_other_dtypes(self, torch, net, dtype):
        dtype = getattr(torch, dtype)
        changed = copy.deepcopy(net.to(dtype))
        changed[1][1] = torch.nn.Sigmoid()
        assert compare(net, changed, torch.from_numpy(X).to(dtype)).layer == "1.1"

    def test_with_gradients(self, net, other_activation):
        assert compare(net, other_activation, X, grad=True).layer == "1.1"

    def test_a_speed_failure_shows_both_sides_operators(self, torch):
        x, weights = normal(64, 256), {"w": normal(256, 256) / 16}
        model = onnx_model([("MatMul", ["x", "w"], ["m"]), ("Tanh", ["m"], ["y"])], {"x": [64, 256]}, ["y"], weights)
        net = torch.nn.Sequential(torch.nn.Linear(256, 256, bias=False), torch.nn.Tanh()).eval()
        net[0].weight.data = torch.from_numpy(weights["w"].T.copy())
        outcome = compare(net, session(model), x, min_speedup=1000, budget=0.5)
        assert outcome.kind == "speed"
        rows = [line.split() for line in outcome.message.partition("  operators ")[2].splitlines()[1:3]]
        # Name, time, unit and calls for each side. Which operator is the slower depends on the machine.
        assert {(row[0], row[3]) for row in rows} == {("linear", "1"), ("tanh", "1")}
        assert {(row[4], row[7]) for row in rows} == {("MatMul", "1"), ("Tanh", "1")}
