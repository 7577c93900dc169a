"""vary=True finds the sequence length at which an export stops being right."""

import pytest
import torch

from pytest_perfguard import PerfguardFailure


class WindowedAttention(torch.nn.Module):
    def forward(self, tokens):
        scores = tokens @ tokens.mT
        if tokens.shape[1] > 16:  # the exporter keeps only the branch that it saw
            scores = scores.triu(-8)
        return scores.softmax(-1) @ tokens


@pytest.mark.xfail(raises=PerfguardFailure, strict=True, reason="the export is wrong from length 17 on")
@pytest.mark.perfguard(backends=["onnxruntime"])
def test_export_at_every_length(perfguard):
    torch.manual_seed(0)
    model = WindowedAttention().eval()
    exported = perfguard.backend.load(model, dynamic={"tokens": [0, 1]})
    perfguard.compare(model, exported, torch.randn(2, 12, 8), vary=True)
