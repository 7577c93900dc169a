"""Default tolerances pass honest rounding and fail real bugs, for each float type."""

import copy

import numpy as np
import pytest
import torch
from helpers import normal

from pytest_perfguard import diff

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def tensor(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed, dtype=np.float64))


def rounded(value, dtype):
    return torch.as_tensor(value).to(dtype)


def long_matmul(dtype, seed):
    a, b = tensor(48, 8192, seed=seed).to(dtype), tensor(8192, 48, seed=seed + 100).to(dtype)
    halves = sum(a[:, part].double() @ b[part].double() for part in (slice(4000), slice(4000, None)))
    return rounded(halves, dtype), a @ b


def fft(dtype, seed):
    x = tensor(16, 4096, seed=seed).to(dtype)
    in_torch = torch.fft.fft(x if dtype.itemsize >= 4 else x.float())
    return rounded(np.fft.fft(x.double().numpy()).real.copy(), dtype), rounded(in_torch.real, dtype)


def softmax(dtype, seed):
    x = (4 * tensor(32, 1000, seed=seed)).to(dtype)
    return rounded(x.double().exp() / x.double().exp().sum(1, keepdim=True), dtype), x.softmax(1)


def cumsum(dtype, seed):
    x = tensor(20_000, seed=seed).to(dtype)
    one_by_one = np.cumsum(x.numpy() if dtype.itemsize >= 4 else x.float().numpy())
    return rounded(x.double().reshape(100, -1).cumsum(1).add(_carried(x)).ravel(), dtype), rounded(one_by_one, dtype)


def _carried(x):
    sums = x.double().reshape(100, -1).sum(1, keepdim=True)
    return sums.cumsum(0) - sums


def transformer(dtype, seed):
    torch.manual_seed(seed)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    net = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval().to(dtype)
    x = tensor(4, 32, 64, seed=seed).to(dtype)
    exact = copy.deepcopy(net).double()(x.double())  # with gradients on, torch takes another route
    with torch.no_grad():
        return rounded(exact.detach(), dtype), net(x)


def mixed_columns(dtype, seed):
    scales = torch.logspace(-2, 2, 9, dtype=torch.float64) ** (2 if dtype.itemsize >= 4 else 1)
    a, b = tensor(2000, 256, seed=seed).to(dtype), (tensor(256, 9, seed=seed + 100) * scales / 16).to(dtype)
    return rounded(a.double().flip(1) @ b.double().flip(0), dtype), a @ b


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("pair", [long_matmul, fft, softmax, cumsum, transformer, mixed_columns])
def test_honest_pairs_pass(pair, dtype):
    for seed in range(3):
        result = diff(*pair(dtype, seed))
        assert result, str(result)


def tanh_gelu(dtype):
    x = torch.linspace(-4, 4, 401, dtype=torch.float64)
    return (rounded(torch.nn.functional.gelu(x, approximate=how), dtype) for how in ("none", "tanh"))


def ddof(dtype):
    x = tensor(64, 1000 if dtype.itemsize >= 4 else 8)  # in 16 bits, n against n - 1 shows only for small n
    return (rounded(x.var(1, correction=correction), dtype) for correction in (0, 1))


def beside_a_mask(dtype):
    mask = torch.where(torch.rand(64, 64, generator=torch.Generator().manual_seed(0)) < 0.9, -1e9, 0).double()
    scores = tensor(64, 64)
    mask = mask.clamp(min=-1e4) if dtype == torch.float16 else mask
    error = {8: 1e-6, 4: 1e-2}.get(dtype.itemsize, 0.2)
    return rounded(scores + mask, dtype), rounded(scores + error + mask, dtype)


def one_small_column(dtype):
    values = tensor(200, 10) * 1e3
    values[:, 4] *= 1e-5
    wrong = values.clone()
    wrong[:, 4] *= {8: 1 + 1e-6, 4: 1.01}.get(dtype.itemsize, 1.3)
    return rounded(values, dtype), rounded(wrong, dtype)


def tiny_outputs(dtype):
    values = tensor(100) * (1e-4 if dtype == torch.float16 else 1e-12)
    return rounded(values, dtype), rounded(1.2 * values, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("bug", [tanh_gelu, ddof, beside_a_mask, one_small_column, tiny_outputs])
def test_real_bugs_fail(bug, dtype):
    if bug is tanh_gelu and dtype.itemsize == 2:
        # The two GELUs are 5e-4 apart, less than honest rounding in a 16-bit network. The docs say so.
        assert not diff(*bug(dtype), atol=1e-5)
    else:
        assert not diff(*bug(dtype))
