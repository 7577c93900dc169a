"""torch.compile as a backend and as a bare side. Only the tests that are about inductor wait for it."""

import copy
import sys

import numpy as np
import pytest
import torch
from helpers import bundle_of, compare, compare_assertion, load, normal, passes
from torch._dynamo.testing import CompileCounter

from pytest_perfguard import PerfguardError
from pytest_perfguard.backends import registry
from pytest_perfguard.backends.torch import compiling
from pytest_perfguard.cli import main

X = torch.from_numpy(normal(4, 6))
SLOW = {"min_speedup": 1000, "budget": 0.2, "threads": 1}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.fixture
def graphs(monkeypatch):
    """The backend stops before inductor. This lists the shapes that it is given."""
    shapes = []

    def quick(graph, inputs):
        shapes.append([str(tuple(each.shape)) for each in inputs if isinstance(each, torch.Tensor)])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(compiling, "_inductor", quick)
    return shapes


def wave(x):
    return x.sin() * 2


def wrong_when_long(graph, inputs):
    is_long = any(isinstance(each, torch.Tensor) and max(each.shape) > 100 for each in inputs)
    return (lambda *args: [each + 1 for each in graph.forward(*args)]) if is_long else graph.forward


def lengths(*numbers):
    return [torch.ones(number) for number in numbers]


def test_inductor_runs_a_module_with_dropout_buffers_and_gradients():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 5, bias=False), torch.nn.BatchNorm1d(5), torch.nn.Dropout(0.3))
    other = copy.deepcopy(model)
    before = torch._inductor.metrics.generated_kernel_count if "torch._inductor.metrics" in sys.modules else 0
    outcome = passes(model, load("torch-compile", other), cases=[X, X + 1], grad=True)
    assert outcome.labels[1] == "candidate (torch-compile)" and not other[1].running_mean.any()
    counters = torch._dynamo.utils.counters["inductor"]
    assert torch._inductor.metrics.generated_kernel_count > before or counters["fxgraph_cache_hit"]


def test_a_function_takes_and_gives_numpy_values(graphs):
    np.testing.assert_allclose(load("torch-compile", torch=wave, numpy=np.cos)(X.numpy()), wave(X), rtol=1e-6)
    assert len(graphs) == 1


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("model", [wave, torch.nn.Linear(6, 2)])
def test_dynamic_axes_take_one_compilation(graphs, model, grad):
    loaded = load("torch-compile", model, dynamic={0: [0]})
    passes(model, loaded, cases=[X, X[:3].clone(), X[:2].clone()], grad=grad)
    assert len(graphs) == 1
    loaded(X)
    assert not vars(X)


def test_an_axis_that_the_model_fixes_is_an_error(graphs):
    loaded = load("torch-compile", lambda x: x.reshape(24), dynamic={"x": [0]})
    assert "specialized" in str(compare(lambda x: x.reshape(24), loaded, X).error)
    with pytest.raises(PerfguardError, match="was given no such argument"):
        compare(wave, load("torch-compile", wave, dynamic={"y": [0]}), X)


def breaks_in_a_loop(x):
    for _ in range(2):
        x = x * 1.5 + 1
        torch._dynamo.graph_break()
    return x


@pytest.mark.parametrize("model", [breaks_in_a_loop, torch.nn.Identity()])
def test_a_side_that_compiled_nothing_is_an_error(graphs, model):
    with pytest.raises(PerfguardError, match="has compiled nothing of this side"):
        compare(model, load("torch-compile", model), X)


def test_a_compiler_that_is_switched_off_is_an_error(graphs):
    torch.compile(wave, backend="aot_eager")(X)
    with torch.compiler.set_stance("force_eager"), pytest.raises(PerfguardError, match="has compiled nothing"):
        compare(wave, load("torch-compile", wave), X)


def test_without_a_cpp_compiler_the_reason_is_given():
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert "inductor needs a C++ compiler" in registry._create.__wrapped__("torch-compile")


def test_the_users_own_compiled_code_and_settings_stay(graphs):
    shapes = []

    def own_backend(graph, inputs):
        shapes.append(str(inputs[-1].shape))
        return graph.forward

    own, settings = torch.compile(wave, backend=own_backend), torch._dynamo.config.get_config_copy()
    own(X)
    kinds = (torch.float32, torch.float64, torch.complex64)
    passes(
        wave, load("torch-compile", wave), cases=[torch.ones([2] * n, dtype=each) for each in kinds for n in range(4)]
    )
    passes(wave, load("torch-compile", wave), cases=[X[:2].clone(), X[:3].clone()])
    assert len(graphs) > 12 and graphs[-2] == ["(2, 6)"]
    own(X)
    own(X.double())
    assert shapes == ["torch.Size([4, 6])"] * 2 and torch._dynamo.config.get_config_copy() == settings


def test_vary_goes_past_the_limit_of_recompilations():
    compiled = torch.compile(wave, backend=wrong_when_long, dynamic=False)
    outcome = compare(wave, compiled, torch.from_numpy(normal(2, 3, 5, 7)), vary=True, diagnosis_budget=0)
    assert outcome.kind == "mismatch" and "on a varied input" in outcome.message


@pytest.mark.parametrize("has_given_up", [False, True])
def test_cases_go_past_it_even_if_it_was_hit_before(has_given_up):
    compiled = torch.compile(wave, backend=wrong_when_long, dynamic=False)
    for x in lengths(*range(20, 30)) if has_given_up else ():
        compiled(x)
    outcome = compare(wave, lambda x: compiled(x), cases=lengths(*range(2, 12), 200), diagnosis_budget=0)
    assert (outcome.kind, outcome.case) == ("mismatch", 10) and torch._dynamo.config.recompile_limit == 8


def test_an_input_that_cannot_be_compiled_does_not_end_all_compiling():
    def picky(x):
        return breaks_in_a_loop(x) if len(x) == 3 else wave(x)

    def loop(x):
        for _ in range(2):
            x = picky(x)
        return x

    compiled = torch.compile(loop, backend=wrong_when_long, dynamic=False)
    assert compare(loop, compiled, cases=lengths(2, 3, 200), diagnosis_budget=0).failed


def test_a_time_that_no_user_would_get_is_refused():
    compiled, cases = torch.compile(wave, backend="eager", dynamic=False), lengths(*range(2, 12))
    with pytest.raises(PerfguardError, match=r"compiled wave \(test_torch_compile.py:\d+\) 10 times.*say nothing"):
        compare(wave, compiled, cases=cases, max_slowdown=1000, budget=0.1)
    torch.compiler.reset()
    assert "stops after 8, and runs it eagerly" in passes(wave, compiled, cases=cases).notes[0]


def test_a_limit_that_cannot_be_lifted_is_an_error():
    compiled = torch.compile(wave, backend=CompileCounter(), dynamic=False, recompile_limit=2)
    with pytest.raises(PerfguardError, match=r"limit of recompilations, so the candidate ran eagerly"):
        compare(wave, compiled, cases=lengths(2, 3, 4))


def test_an_error_of_the_compiler_is_not_suppressed():
    with torch._dynamo.config.patch(suppress_errors=True):
        assert compare(wave, torch.compile(wave, backend=lambda *_: 1 / 0), X).kind == "error"


def line_of(function, offset):
    return f"test_torch_compile.py:{function.__code__.co_firstlineno + offset}"


def branching(x):
    x = x * 2
    if x.sum() > 0:
        return x.cos()
    return x.sin()


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_speed_failure_names_its_own_graph_breaks_and_recompilations(is_warm):
    compiled, other = (torch.compile(each, backend="eager") for each in (branching, breaks_in_a_loop))
    other(X)
    cases = [X, X[:2].clone()]
    with torch.compiler.set_stance("default" if is_warm else "force_eager"):
        list(map(compiled, cases))
    message = compare(branching, compiled, cases=cases, min_speedup=1000, budget=0.2).message
    assert f"graph break at {line_of(branching, 2)}: a branch on a tensor's value" in message
    assert f"1 recompilation of branching at {line_of(branching, 0)}, the last since tensor 'x' size" in message, (
        message
    )
    assert line_of(breaks_in_a_loop, 3) not in message
    message = compare(breaks_in_a_loop, other, X, **SLOW).message
    assert f"graph break at {line_of(breaks_in_a_loop, 3)}, so all of that function runs eagerly" in message
    assert "graph break" not in compare(wave, torch.compile(wave, backend="eager"), X, **SLOW).message


def traced_otherwise(x):
    return x + torch.compiler.is_dynamo_compiling()


class TracedOtherwise(torch.nn.Module):
    def forward(self, x):
        return traced_otherwise(x)


@torch.library.custom_op("perfguard_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x.numpy().__imul__(2).sum() * torch.ones(1)  # It changes x, and does not declare that.


doubled.register_fake(lambda x: x.new_empty(1))


def with_an_undeclared_change(x):
    y = x.clone()
    doubled(y)
    return y


@pytest.mark.parametrize(
    ("function", "backend", "stage"),
    [
        (traced_otherwise, "aot_eager", "stage     dynamo"),
        (with_an_undeclared_change, "aot_eager", "stage     AOTAutograd"),
        (wave, wrong_when_long, "stage     inductor, or the backend"),
    ],
)
def test_a_mismatch_names_the_stage(function, backend, stage):
    message = compare(function, torch.compile(function, backend=backend), torch.ones(200)).message
    assert stage in message and message.count("stage") == 1


def test_the_stage_of_a_loaded_side_and_none_for_a_bug_of_its_own(graphs):
    assert "stage     dynamo" in compare(traced_otherwise, load("torch-compile", traced_otherwise), X).message
    message = compare(wave, load("torch-compile", lambda x: x.sin() * 3), X).message
    assert "stage" not in message and "where" in message


def test_a_bundle_replays_without_the_tests_module(tmp_path, capsys, monkeypatch, graphs):
    model = torch.nn.Sequential(torch.nn.Linear(6, 2), TracedOtherwise())
    loaded = load("torch-compile", model, dynamic={0: [0]})
    path = bundle_of(compare_assertion(model, loaded, X), tmp_path).path
    torch.compiler.reset()
    torch._dynamo.symbolic_convert._import_module.cache_clear()
    monkeypatch.delitem(sys.modules, __name__)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not each.endswith("backends")])
    assert main(["replay", "--trust", str(path)]) == 1 and "stage     dynamo" in capsys.readouterr().out
