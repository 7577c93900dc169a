"""A port with a bug. pytest collects this file only when it is named:

pytest examples/fails_on_purpose.py
"""

import copy

import pytest
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x + self.down(self.up(x).relu()))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.Sequential(*(Block(32) for _ in range(4))), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.blocks(x))


@pytest.mark.perfguard(backends=["onnxruntime"])
def test_export(perfguard, tmp_path):
    torch.manual_seed(0)
    model, batches = Classifier().eval(), [torch.randn(8, 32) for _ in range(20)]
    shipped = copy.deepcopy(model)
    shipped.blocks[2].norm.eps = 1e-2  # The bug: the file was made from a model with another epsilon.
    torch.onnx.export(shipped, (batches[0],), tmp_path / "model.onnx", dynamo=True, verbose=False)
    perfguard.compare(model, perfguard.backend.load(tmp_path / "model.onnx"), cases=batches)
