"""Pairs of torch functions that differ by rounding alone, and pairs that differ by a bug. The labels are a model's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Case(NamedTuple):
    reference: Callable[..., Tensor]
    candidate: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]  # of its standard normal inputs

    def inputs(self, dtype: torch.dtype, seed: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        return [torch.randn(shape, generator=generator).to(dtype) for shape in self.shapes]


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float = 1.0) -> Tensor:
    return (q @ k.mT * (scale / math.sqrt(q.shape[-1]))).softmax(-1) @ v


def masked_attention(q: Tensor, k: Tensor, v: Tensor, ahead: int = 0) -> Tensor:
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(ahead)
    return (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~seen, -math.inf).softmax(-1) @ v


def blocked_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = [q @ keys.mT / math.sqrt(q.shape[-1]) for keys in k.chunk(2, -2)]
    shares = torch.stack([each.logsumexp(-1) for each in scores], -1).softmax(-1).split(1, -1)
    parts = zip(shares, scores, v.chunk(2, -2), strict=True)
    return torch.add(*(share * (each.softmax(-1) @ values) for share, each, values in parts))


def layer_norm(x: Tensor, eps: float = 1e-5, correction: int = 0) -> Tensor:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=correction) + eps).sqrt()


def rms_norm(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def softmax(x: Tensor) -> Tensor:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def in_halves(a: Tensor, b: Tensor) -> Tensor:
    return torch.add(*(one @ other for one, other in zip(a.chunk(2, 1), b.chunk(2, 0), strict=True)))


def unfolded(x: Tensor, weight: Tensor) -> Tensor:
    return (weight.flatten(1) @ F.unfold(x, 3, padding=1)).unflatten(2, x.shape[2:])


def mlp(x: Tensor, up: Tensor, down: Tensor, approximate: str = "none") -> Tensor:
    return x + F.gelu(x @ up / 8, approximate=approximate) @ down / 16


def rotary(x: Tensor, angles: Tensor, sign: int = 1) -> Tensor:
    one, other = x.chunk(2, -1)
    return torch.cat([one * angles.cos() - other * angles.sin(), sign * one * angles.sin() + other * angles.cos()], -1)


def rotary_by_halves(x: Tensor, angles: Tensor) -> Tensor:
    one, other = x.chunk(2, -1)
    return torch.addcmul(x * angles.cos().repeat(1, 2), torch.cat([-other, one], -1), angles.sin().repeat(1, 2))


def in_float32(fn: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As fused kernels accumulate."""
    return lambda *args: fn(*(each.float() for each in args)).to(args[0].dtype)


def with_one_wrong(x: Tensor) -> Tensor:
    y = x.tanh()
    y.view(-1)[12_345] += 0.5
    return y


QKV, ROWS, SQUARE = ((2, 4, 128, 64),) * 3, ((64, 256),), ((128, 128),) * 2
MLP, LONG, IMAGE = ((32, 64), (64, 256), (256, 64)), ((64, 4096), (4096, 64)), ((2, 16, 16, 16), (16, 16, 3, 3))
HONEST = {
    "fused attention": Case(attention, F.scaled_dot_product_attention, QKV),
    "fused causal attention": Case(
        masked_attention, lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), QKV
    ),
    "attention in blocks": Case(attention, blocked_attention, QKV),
    "fused layer norm": Case(layer_norm, lambda x: F.layer_norm(x, x.shape[-1:]), ROWS),
    "layer norm far from 0": Case(lambda x: layer_norm(x + 30), lambda x: F.layer_norm(x + 30, x.shape[-1:]), ROWS),
    "RMS norm in float32": Case(rms_norm, in_float32(rms_norm), ROWS),
    "fused softmax": Case(softmax, lambda x: x.softmax(-1), ROWS),
    "fused log-softmax": Case(lambda x: softmax(x).log(), lambda x: x.log_softmax(-1), ROWS),
    "fused log-sum-exp": Case(lambda x: x.exp().sum(-1).log(), lambda x: x.logsumexp(-1), ROWS),
    "split product": Case(torch.matmul, in_halves, LONG),
    "transposed product": Case(torch.matmul, lambda a, b: (b.T @ a.T).T, LONG),
    "products in another order": Case(lambda a, b: a @ b @ a, lambda a, b: a @ (b @ a), SQUARE),
    "fused bias": Case(lambda a, b: a @ b + b[0], lambda a, b: torch.addmm(b[0], a, b), SQUARE),
    "convolution as a product": Case(lambda x, w: F.conv2d(x, w, padding=1), unfolded, IMAGE),
    "MLP in float32": Case(mlp, in_float32(mlp), MLP),
    "fused SiLU": Case(lambda x: x * x.sigmoid(), F.silu, ROWS),
    "fused GELU": Case(lambda x: x * 0.5 * (1 + (x / math.sqrt(2)).erf()), F.gelu, ROWS),
    "rotary embedding": Case(rotary, rotary_by_halves, ((128, 64), (128, 32))),
    "running sum as a product": Case(lambda x: x.cumsum(-1), lambda x: x @ x.new_ones(256, 256).triu(), ROWS),
    "fused variance": Case(
        lambda x: (x - x.mean(-1, keepdim=True)).square().mean(-1), lambda x: x.var(-1, False), ROWS
    ),
    "fused cosine": Case(lambda a, b: (a * b).sum(-1) / a.norm(dim=-1) / b.norm(dim=-1), F.cosine_similarity, ROWS * 2),
    "a residual": Case(lambda a, b: a @ (b + a) - a @ b - a @ a, lambda a, b: a @ (b + a) - (a @ b + a @ a), SQUARE),
}
BUGS = {
    "tanh GELU": Case(F.gelu, lambda x: F.gelu(x, approximate="tanh"), ROWS),
    "tanh GELU in an MLP": Case(mlp, lambda *x: mlp(*x, approximate="tanh"), MLP),
    "sigmoid GELU": Case(F.gelu, lambda x: x * (1.702 * x).sigmoid(), ROWS),
    "ddof": Case(layer_norm, lambda x: layer_norm(x, correction=1), ROWS),
    "another epsilon": Case(layer_norm, lambda x: layer_norm(x, eps=1e-3), ROWS),
    "RMS norm for layer norm": Case(layer_norm, rms_norm, ROWS),
    "a scale off by 1%": Case(attention, lambda *x: attention(*x, scale=1.01), QKV),
    "a dropped key": Case(attention, lambda q, k, v: attention(q, k[..., :-1, :], v[..., :-1, :]), QKV),
    "a mask off by one": Case(masked_attention, lambda *x: masked_attention(*x, ahead=1), QKV),
    "a dropped term": Case(torch.matmul, lambda a, b: a[:, 1:] @ b[1:], LONG),
    "a dropped small bias": Case(lambda a, b: a @ b + b[0] / 50, torch.matmul, SQUARE),
    "other padding": Case(
        lambda x, w: F.conv2d(x, w, padding=1), lambda x, w: F.conv2d(F.pad(x, (1,) * 4, "replicate"), w), IMAGE
    ),
    "another slope": Case(F.leaky_relu, lambda x: F.leaky_relu(x, 0.0125), ROWS),
    "a wrong sign": Case(rotary, lambda *x: rotary(*x, sign=-1), ((128, 64), (128, 32))),
    "a clipped input": Case(F.silu, lambda x: F.silu(x.clamp(max=3)), ROWS),
    "one element in a million": Case(torch.tanh, with_one_wrong, ((1000, 1000),)),
    "tiny outputs off by 2%": Case(lambda x: x.tanh() / 1000, lambda x: x.tanh() / 980, ROWS),
}
