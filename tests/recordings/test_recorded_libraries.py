"""Recordings of torch's modules, gradients and training steps, and of tables."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import compare, load, normal

from pytest_perfguard import PerfguardError, case

X = torch.from_numpy(normal(8, 4))


def net(*middle):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), *middle, torch.nn.Tanh(), torch.nn.Linear(6, 3))


def test_tensors_fit_numpy_arrays_and_an_onnx_file(studio):
    studio.record(net().eval(), cases=[X, X[:3]])
    exported = load("onnxruntime", net().eval())
    assert studio.passes(exported, cases=[X.numpy(), X[:3].numpy()], max_error_ratio=5).error_ratio < 5


class Renamed(torch.nn.Module):
    def __init__(self, inner, slope=1.0):
        super().__init__()
        self.inner, self.slope = inner, slope

    def forward(self, values):
        output = self.inner(values)
        return output.detach() + self.slope * (output - output.detach())


def test_gradients_pair_up_as_with_the_original(studio):
    studio.record(net(), X, grad=True)
    studio.passes(Renamed(net()), X, grad=True)
    message = studio.check(Renamed(net(), slope=1.01), X, grad=True).message
    assert "grad of input" in message and "grad of 0.weight" in message and "floats of shape" not in message
    inner = net()
    assert "only the gradients of the inputs" in studio.passes(lambda x: inner(x), X, grad=True).notes[0]
    inner[0].bias = torch.nn.Parameter(inner[0].bias.detach()[None])
    assert "no parameter that clearly matches" in studio.check(inner, X, grad=True).message
    with pytest.raises(PerfguardError, match="was made with grad=True, unlike this check"):
        studio.check(net(), X)


def test_dropout(studio):
    studio.record(net(torch.nn.Dropout(0.5)), cases=[X, X], grad=True)
    right, wrong = net(torch.nn.Dropout(0.5)), net(torch.nn.Dropout(0.4))
    torch.manual_seed(123)
    studio.passes(right, cases=[X, X], grad=True)
    assert studio.check(wrong, cases=[X, X], grad=True).failed


def test_a_draw_on_a_device_that_is_not_here(studio, monkeypatch):
    from pytest_perfguard.backends.torch import devices

    with monkeypatch.context() as patch:
        real = devices.random_states
        patch.setattr(devices, "random_states", lambda: {**real(), "cuda:0": real()["cpu"]})
        patch.setattr(devices, "set_random_states", lambda states: torch.set_rng_state(torch.tensor(states["cpu"])))
        studio.record(torch.rand_like, X)
    studio.passes(torch.rand_like, X)


def test_buffers_last_from_case_to_case(studio):
    cases, original = [X, X + 1, X * 2], net(torch.nn.BatchNorm1d(6))
    studio.record(original, cases=cases)
    assert not original[1].running_mean.any()
    studio.passes(net(torch.nn.BatchNorm1d(6)), cases=cases)
    assert "change of 1.running_mean" in studio.check(net(torch.nn.BatchNorm1d(6, momentum=0.2)), cases=cases).message


def step(model, optimiser, x, decay=None):
    if decay is not None:
        optimiser.param_groups[0]["weight_decay"] = decay
    optimiser.zero_grad()
    model(x).square().mean().backward()
    optimiser.step()


def training(rate=1e-2, nudge=0.0):
    model = net()
    model[0].weight.data *= 1 + nudge
    optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.1)
    for number in range(3):
        yield model, optimiser, X + number
        step(model, optimiser, X + number)


def test_training(studio):
    studio.record(step, cases=training())
    assert "of 3 cases differ slightly" in studio.passes(step, cases=training(nudge=2e-7)).notes[0]
    outcome = studio.check(lambda *args: step(*args, decay=0), cases=training())
    assert outcome.case == 0 and "change of model.0.weight" in outcome.message
    with pytest.raises(PerfguardError, match=r"optimiser.param_groups\[0\].lr is 0.02, and was recorded as 0.01"):
        studio.check(step, cases=training(rate=2e-2))


def test_bfloat16_with_weights(studio):
    original, x = net(torch.nn.GELU()).bfloat16(), torch.from_numpy(normal(64, 4)).bfloat16()
    rough = copy.deepcopy(original)
    rough[1] = torch.nn.GELU("tanh")
    studio.record(original, x)
    studio.passes(copy.deepcopy(original), x)
    assert "when both run in float64" in compare(original, rough, x).message
    assert "when both run in float64" in studio.check(rough, x).message


def test_a_key_value_cache(studio):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=8, vocab_size=20, n_positions=8)).eval()
    with torch.no_grad():
        cache = model(torch.tensor([[1, 2]])).past_key_values
    cases = [case(torch.tensor([[3]]), cache=cache)]
    studio.record(model, cases=cases)
    studio.passes(model, cases=cases, post=lambda output: (output.logits, output[0]))
    model.transformer.wpe.weight.data[2, 0] += 0.01
    assert studio.check(model, cases=cases).failed


def test_tables(studio):
    frame = pd.DataFrame({"id": [1, 2, 3], "name": ["a", None, "c"], "size": [0.1, 0.7, np.nan]})
    studio.record(lambda table: table.assign(size=table["size"] * 2), frame)
    studio.passes(lambda table: table.with_columns(pl.col("size") * 2), pl.from_pandas(frame))
    assert "size" in studio.check(lambda table: table, frame).message
    assert studio.passes(
        lambda table: table.assign(size=table["size"] * 2), frame.assign(size=frame["size"] + 1e-16)
    ).notes
    with pytest.raises(PerfguardError, match=r"table.name\[2\] is 'd', and was recorded as 'c'"):
        studio.check(lambda table: table, frame.assign(name=["a", None, "d"]))
