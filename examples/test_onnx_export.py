"""A torch module against its ONNX export."""

import numpy as np
import pytest
import torch


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(8 * 6 * 6, 10)).eval()


@pytest.fixture
def predict(perfguard_backend, net, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # on a GPU, convolutions would keep 3 digits
    return perfguard_backend.load(net)


@pytest.fixture
def images():
    return np.random.default_rng(0).random((4, 1, 8, 8), np.float32)


# Every backend must give the same answer; onnxruntime must be faster too.
@pytest.mark.perfguard(
    backends=["numpy", "torch", "onnxruntime", "torch-cuda"], min_speedup={"onnxruntime": 1.5}, threads=1
)
def test_same_logits(perfguard, net, predict, images):
    perfguard.compare(net, predict, images)


@pytest.mark.perfguard(backends=["torch", "onnxruntime"])
def test_rows_are_independent(perfguard, predict, images):
    perfguard.batch_vs_loop(predict, images)
