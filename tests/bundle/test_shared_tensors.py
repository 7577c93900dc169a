"""Each large tensor is stored once, and ``load_bundle`` hands out the ONNX models."""

import copy
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import bundle_of, compare_assertion, load, normal, onnx_model

from pytest_perfguard import load_bundle
from pytest_perfguard.bundle.reader import open_bundle
from pytest_perfguard.bundle.restore import restore_assertion
from pytest_perfguard.cli import main

X, WEIGHTS = normal(2, 1000), normal(1000, 1000, seed=1) / 30


def net(activation, weights=WEIGHTS):
    nodes = [("MatMul", ["x", "w"], ["m"]), (activation, ["m"], ["y"])]
    return onnx_model(nodes, {"x": ["n", len(weights)]}, ["y"], {"w": weights})


def on_disk(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


def zipped(bundle, tmp_path):
    return shutil.make_archive(str(tmp_path / "alone"), "zip", bundle)


def restored(path):
    with open_bundle(path) as bundle:
        return restore_assertion(bundle, trusted=True).callables


def test_onnx_models_and_arrays_share_their_weights_and_a_zip_replays_alone(tmp_path):
    tanh, weights = load("onnxruntime", net("Tanh")), WEIGHTS.copy()
    others = load("numpy", net("Relu")), load("onnxruntime", net("Sigmoid")), lambda x: x @ weights
    paths = [
        bundle_of(compare_assertion(tanh, each, X), tmp_path / "run", str(at)).path for at, each in enumerate(others)
    ]
    assert on_disk(tmp_path / "run") < 1.3 * WEIGHTS.nbytes
    assert [len(list(path.glob("models/tensors/*"))) for path in paths] == [1, 1, 1]
    for path in paths:
        assert main(["replay", "--trust", zipped(path, tmp_path)]) == 1


def test_equal_arrays_come_back_apart_and_as_they_were(tmp_path):
    fixed = WEIGHTS.copy()
    fixed.flags.writeable = False
    held = [WEIGHTS.copy(), WEIGHTS.copy(), WEIGHTS.T.copy().T, fixed]
    path = bundle_of(compare_assertion(lambda: held, list), tmp_path).path
    first, second, fortran, read_only = restored(path)["reference"]()
    assert all(np.array_equal(each, WEIGHTS) for each in (first, second, fortran, read_only))
    assert not np.shares_memory(first, second)
    assert (first.flags.writeable, fortran.flags.f_contiguous, read_only.flags.writeable) == (True, True, False)


@pytest.mark.full_install
def test_two_modules_that_differ_in_an_activation_cost_one_set_of_weights(tmp_path):
    import torch

    one = torch.nn.Sequential(torch.nn.Linear(1000, 1000), torch.nn.Tanh()).eval()
    for activation in (torch.nn.ReLU(), torch.nn.Sigmoid()):
        other = copy.deepcopy(one)
        other[1] = activation
        path = bundle_of(compare_assertion(one, other, X), tmp_path / "run", str(activation)).path
    assert on_disk(tmp_path / "run") < 1.3 * WEIGHTS.nbytes
    assert main(["replay", "--trust", zipped(path, tmp_path)]) == 1


@pytest.mark.full_install
def test_tensors_come_back_as_they_were(tmp_path):
    import torch

    large = torch.randn(8, 16, 20, 20)
    held = [
        large.clone().requires_grad_(),
        large.to(memory_format=torch.channels_last).bfloat16(),
        large[1:].permute(3, 1, 0, 2),
        large[0, 0, 0].expand(3, 20),
        large > 0,
        torch.complex(large, large).conj(),
        torch.tensor(3),
        torch.nn.Parameter(large.clone()),
    ]
    held += [held[0], large[:, 0, 0, 0]]
    back = restored(bundle_of(compare_assertion(lambda: held, list), tmp_path).path)["reference"]()
    for before, after in zip(held[:-1], back, strict=False):
        assert torch.equal(before, after)
        assert (type(after), after.dtype, after.stride()) == (type(before), before.dtype, before.stride())
        assert (after.requires_grad, after.is_leaf) == (before.requires_grad, True)
    assert back[-2] is back[0]
    assert torch.equal(back[-1], held[-1])


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[:, :3].copy()], ids=["large", "small"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_load_bundle_gives_models_that_onnx_and_onnxruntime_open(tmp_path, weights, is_zipped):
    sides = (
        load("onnxruntime", net("Tanh", weights)),
        onnxruntime.InferenceSession(net("Relu", weights).SerializeToString()),
    )
    path = bundle_of(compare_assertion(*sides, X), tmp_path / "run").path
    data = load_bundle(zipped(path, tmp_path) if is_zipped else path)
    assert set(data.models) == {"reference", "candidate"}
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load(data.models["reference"]).graph.initializer[0]), weights)
    (output,) = onnxruntime.InferenceSession(data.models["candidate"]).run(None, {"x": data.args[0]})
    assert np.array_equal(output, data.candidate[0])


def test_the_models_of_a_released_bundle():
    models = load_bundle(Path(__file__).parents[1] / "data/format-1-onnx.zip").models
    assert set(models) == {"reference", "candidate"}
    assert all(onnx.load(path).graph.node for path in models.values())
