"""A Triton kernel against torch. It fails on purpose: `pytest examples/triton_kernel.py`, with triton installed.

Without a GPU, Triton's interpreter runs the kernel on the CPU. That shows wrong answers, and says nothing about speed.
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
os.environ.setdefault("TRITON_INTERPRET", str(int(DEVICE == "cpu")))  # Triton reads this while it is imported.

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def softmax_kernel(source, target, columns, padding: tl.constexpr, block: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, block)
    inside = tl.arange(0, block) < columns
    row = tl.load(source + offsets, mask=inside, other=padding)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, powers / tl.sum(powers, axis=0), mask=inside)


class FusedSoftmax(torch.nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.padding = padding

    def forward(self, x):
        x = x.contiguous()
        output = torch.empty_like(x)
        softmax_kernel[(len(x),)](x, output, x.shape[1], self.padding, triton.next_power_of_2(x.shape[1]))
        return output


def classifier(softmax):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 6), softmax, torch.nn.Linear(6, 3)).to(DEVICE)


def rows(length):
    return torch.randn(3, length, generator=torch.Generator().manual_seed(0)).to(DEVICE)


def test_right_padding(perfguard):
    perfguard.compare(torch.nn.Softmax(1), FusedSoftmax(-torch.inf), rows(8), vary=True)


def test_wrong_padding(perfguard):
    """Eight columns fill the block, so only another length shows that the padding counts."""
    perfguard.compare(torch.nn.Softmax(1), FusedSoftmax(0.0), rows(8), vary=True)


def test_inside_a_model(perfguard):
    """The failure names the module that launched the kernel."""
    perfguard.compare(classifier(torch.nn.Softmax(1)), classifier(FusedSoftmax(0.0)), rows(8))
