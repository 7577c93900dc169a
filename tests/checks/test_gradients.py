"""grad=True, for torch and jax and between them."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import batch_vs_loop, bundle_of, compare, compare_assertion, load, matmul_model, normal, passes

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.cli import main
from pytest_perfguard.options import checked_value
from pytest_perfguard.results import outputs_of

X = normal(4, 8)
T = torch.from_numpy(X)


class DropsTerm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.softmax(-1))
        return y

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0]


def softmax(x):
    return x.softmax(-1)


def drops_term(x):
    return DropsTerm.apply(x)


def names(outcome, ok=None):
    return [output.path for output in outputs_of(outcome.diff) if ok in (None, output.ok)]


def test_a_wrong_backward_fails_only_with_grad():
    passes(softmax, drops_term, T)
    outcome = compare(softmax, drops_term, T, grad=True)
    assert names(outcome, ok=False) == ["grad of x"] and "not rounding" in outcome.message
    assert names(passes(softmax, lambda y: y.log_softmax(-1).exp(), T, grad=True)) == ["output", "grad of x"]


def test_the_upstream_gradient_tells_elements_and_outputs_apart():
    def with_gradient_of(value, other):
        return value.detach() + other - other.detach()

    assert compare(lambda x: x, lambda x: with_gradient_of(x, x.flip(0)), T, grad=True).failed
    swapped = lambda a, b: (with_gradient_of(a, b), with_gradient_of(b, a))  # noqa: E731
    assert compare(lambda a, b: (a, b), swapped, T, T + 1, grad=True).failed
    passes(lambda x: {"a": x.sin(), "b": x.cos()}, lambda x: {"b": x.cos(), "a": x.sin()}, T, grad=True)


def test_a_missing_gradient_is_a_mismatch():
    for candidate in (lambda a, b: a * b.detach(), lambda a, b: (a * b).detach()):
        assert (
            "grad of b: the candidate gives no gradient"
            in compare(lambda a, b: a * b, candidate, T, T, grad=True).message
        )
    assert compare(lambda a, b: a * b.detach(), lambda a, b: a * b, T, T, grad=True).failed
    passes(lambda a, b: a * b, lambda a, b: a * b.detach(), T, T, grad=True, per_output={"grad of b": {"check": False}})


@pytest.mark.parametrize("x", [X, X.astype(np.float64), X + 1j * X[::-1]], ids=["float32", "float64", "complex"])
def test_between_torch_and_jax(x):
    reference = load("torch", lambda x, unused, *, power: (x.sin() ** power, x.abs().argmax()))
    candidate = load("jax", lambda x, unused, *, power: (jnp.sin(x) ** power, jnp.abs(x).argmax()))
    passes(reference, candidate, x, X, kwargs={"power": 2}, grad=True)
    stopped = load(
        "jax", lambda x, unused, *, power: (jnp.sin(x) * jax.lax.stop_gradient(jnp.sin(x)), jnp.abs(x).argmax())
    )
    assert names(compare(reference, stopped, x, X, kwargs={"power": 2}, grad=True), ok=False) == ["grad of x"]


def test_plain_jax_functions_on_nested_numpy_inputs():
    def layer(weights, x):
        return jnp.tanh(x @ weights["w"])

    outcome = passes(layer, jax.jit(layer), {"w": normal(8, 2)}, X, grad=True, measure=True, budget=0.05)
    assert names(outcome) == ["output", "grad of weights.w", "grad of x"]


class Renamed(torch.nn.Module):
    def __init__(self, linear, detaches=False):
        super().__init__()
        self.shift, self.matrix, self.detaches = *copy.deepcopy([linear.bias, linear.weight]), detaches

    def forward(self, x):
        return x @ self.matrix.T + (self.shift.detach() if self.detaches else self.shift)


def test_parameters_pair_up_by_name_or_value_and_keep_their_grad():
    module = torch.nn.Linear(8, 3)
    module.bias.grad, x = torch.ones(3), T.clone().requires_grad_()
    for candidate in (copy.deepcopy(module), Renamed(module), module):
        outcome = passes(module, candidate, x, grad=True)
        assert names(outcome) == ["output", "grad of input", "grad of weight", "grad of bias"]
    assert names(compare(module, Renamed(module, detaches=True), X, grad=True), ok=False) == ["grad of bias"]
    assert compare(module, copy.deepcopy(module).requires_grad_(False), X, grad=True).failed
    assert (module.weight.grad, x.grad, module.bias.grad.tolist()) == (None, None, [1, 1, 1])
    assert names(passes(module, lambda x: module(x), T, grad=True)) == ["output", "grad of input"]


def test_the_parameters_of_a_compiled_module_keep_their_names():
    module = torch.nn.Linear(8, 3)
    outcome = passes(torch.compile(module, backend="eager"), module, X, grad=True)
    assert names(outcome)[2:] == ["grad of weight", "grad of bias"]


def test_parameters_with_no_partner_fail_unless_they_are_waived():
    module = torch.nn.Linear(8, 3)
    other = torch.nn.Sequential(torch.nn.Linear(8, 3, bias=False))
    other[0].weight.data, module.bias.data = module.weight.data, torch.zeros(3)
    assert 'per_output={"grad of bias": {"check": False}}' in compare(module, other, X, grad=True).message
    passes(module, other, X, grad=True, per_output={"grad of bias": {"check": False}})


def test_integer_inputs_and_code_that_works_in_place():
    embedding = torch.nn.Embedding(5, 3)
    assert names(passes(embedding, embedding, np.array([1, 1, 4]), grad=True)) == ["output", "grad of weight"]
    passes(torch.relu, torch.relu_, T, grad=True, per_output={"change of *": {"check": False}})
    with torch.inference_mode():
        passes(torch.relu, torch.relu, T.clone(), grad=True)


@pytest.mark.parametrize(
    ("reference", "candidate", "x", "why"),
    [
        (np.sin, np.sin, X, "neither takes nor returns"),
        (torch.sin, lambda x: np.sin(x.numpy()), T, "numpy"),
        (torch.sin, lambda x: np.sin(x.detach().numpy()), T, "returns no array of floats from torch"),
        (lambda x: x.detach().sin(), torch.sin, T, "no output depends on"),
        (torch.sin, torch.sin, torch.arange(3), "no float input"),
        (load("torch", torch.clone), load("onnxruntime", matmul_model(np.eye(8, dtype="f"))), X, "ONNX model has no"),
    ],
)
def test_a_side_that_cannot_be_differentiated(reference, candidate, x, why):
    with pytest.raises(PerfguardError, match=f"cannot be differentiated.*{why}"):
        compare(reference, candidate, x, grad=True)


def test_an_error_of_the_sides_own_stays_its_own():
    assert type(compare(torch.sin, lambda x: 1 / 0, T, grad=True).error) is ZeroDivisionError


def test_post_and_check_get_outputs_and_gradients_are_still_judged():
    for options in ({"post": lambda y: y[0]}, {"check": np.allclose}, {"min_top1": 1}):
        assert compare(softmax, drops_term, T, grad=True, **options).kind == "mismatch"
        passes(softmax, softmax, T, grad=True, **options)


def test_timing_covers_the_backward_pass():
    class Slow(DropsTerm):
        @staticmethod
        def backward(ctx, upstream):
            sum(range(300_000))
            return upstream * ctx.saved_tensors[0]

    assert (
        compare(drops_term, lambda x: Slow.apply(x), T, grad=True, max_slowdown=3, budget=0.3, threads=1).kind
        == "speed"
    )


def test_a_batch_against_its_loop():
    module = torch.nn.Sequential(torch.nn.Linear(8, 3), torch.nn.Tanh())
    assert names(batch_vs_loop(module, X, grad=True), ok=True)[1:] == [
        "grad of input",
        "grad of 0.weight",
        "grad of 0.bias",
    ]
    weights = torch.from_numpy(normal(4, 4))
    outcome = batch_vs_loop(
        torch.matmul, weights, weights + 1, loop=torch.matmul, in_axes=(None, 1), out_axis=1, grad=True
    )
    assert not outcome.failed and len(names(outcome)) == 3
    leaks = batch_vs_loop(lambda x: x + (x.mean(0) - x.mean(0).detach()) * (len(x) > 1), T, grad=True)
    assert names(leaks, ok=False) == ["grad of x"]


@pytest.mark.parametrize(
    "options",
    [
        {"grad": True},
        {"grad": True, "max_error_ratio": 3, "truth": softmax},
        {"grad": True, "strict": True, "per_output": {0: {"min_top1": 1}, "grad of *": {"min_cosine": 0.999}}},
    ],
)
def test_a_bundle_replays(tmp_path, capsys, options):
    checked = {name: checked_value(name, value, "here") for name, value in options.items()}
    written = bundle_of(compare_assertion(softmax, drops_term, T, **checked), tmp_path)
    assert load_bundle(written.path).reference.gradients["x"].shape == X.shape
    assert main(["replay", "--trust", str(written.path)]) == 1
    output = capsys.readouterr().out
    assert output.count("equals the saved one") == 2 and written.manifest["result"]["message"] in output


def test_strict_still_sees_a_changed_input():
    assert "changes" in compare(torch.relu, torch.relu_, T, grad=True, strict=True).message
    passes(torch.relu, torch.relu, T, grad=True, strict=True)


def test_outputs_that_post_reshapes():
    passes(lambda x: x.sin(), lambda x: x.sin().reshape(1, -1), T, grad=True, post=np.ravel)
    message = compare(lambda x: x.sin(), lambda x: x.sin().T, T, grad=True, post=lambda y: np.sort(y, None)).message
    assert "floats of shape (4, 8) and the candidate (8, 4)" in message


def test_parameters_that_cannot_be_paired_are_never_passed_over_in_silence():
    class Norms(torch.nn.Module):
        def __init__(self, first, second):
            super().__init__()
            self.order = first, second
            for name in sorted(self.order):
                self.add_module(name, torch.nn.LayerNorm(8))

        def forward(self, x):
            first, second = map(self.get_submodule, self.order)
            return second(first(x).sin())

    module = Norms("a", "b")
    assert "grad of a.weight: the candidate has no parameter" in compare(module, Norms("d", "c"), T, grad=True).message
    assert "only the gradients of the inputs" in passes(module, lambda x: module(x), T, grad=True).notes[0]
