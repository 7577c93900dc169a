"""Pairs of training steps that differ by rounding alone, and pairs that differ by a bug. The labels are a model's."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import SGD, AdamW, Optimizer

Step = Callable[[nn.Module, Optimizer, Tensor, Tensor], Tensor]
Forward = Callable[[nn.Module, Tensor], Tensor]


class Training(NamedTuple):
    model: Callable[[], nn.Module]  # It takes 16 by 8 by 32 floats, and gives 4 logits for each of the 16.
    optimiser: Callable[[Iterable[Tensor]], Optimizer]
    reference: Step
    candidate: Step


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 4))


def normed() -> nn.Module:
    return nn.Sequential(nn.Conv1d(8, 6, 3), nn.BatchNorm1d(6), nn.Tanh(), nn.Flatten(), nn.Linear(180, 4))


def transformer() -> nn.Module:
    return nn.Sequential(nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True), *mlp())


def with_kernel(kernel: SDPBackend) -> Forward:
    def forward(model: nn.Module, x: Tensor) -> Tensor:
        with sdpa_kernel(kernel):
            return model(x)

    return forward


def norm_by_hand(model: nn.Module, x: Tensor, momentum: float = 0.1, correction: int = 1) -> Tensor:
    y, norm = model[0](x), model[1]
    mean, variance = y.mean((0, 2)), y.var((0, 2), correction=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, momentum)
        norm.running_var.lerp_(y.var((0, 2), correction=correction), momentum)
        norm.num_batches_tracked += 1
    scaled = (y - mean[:, None]) * (variance[:, None] + norm.eps).rsqrt()
    return model[2:](scaled * norm.weight[:, None] + norm.bias[:, None])


@torch.no_grad()
def sgd_by_hand(optimiser: Optimizer, nesterov: bool = False) -> None:
    (group,) = optimiser.param_groups
    for weight in group["params"]:
        gradient, state = weight.grad + group["weight_decay"] * weight, optimiser.state[weight]
        state["momentum_buffer"] = velocity = group["momentum"] * state.get("momentum_buffer", 0) + gradient
        weight -= group["lr"] * (gradient + group["momentum"] * velocity if nesterov else velocity)


@torch.no_grad()
def adam_by_hand(optimiser: Optimizer, lag: int = 0) -> None:
    (group,) = optimiser.param_groups
    first, second = group["betas"]
    for weight in group["params"]:
        state = optimiser.state[weight]
        state["step"] = state.get("step", torch.tensor(0.0)) + 1
        state["exp_avg"] = first * state.get("exp_avg", 0) + (1 - first) * weight.grad
        state["exp_avg_sq"] = second * state.get("exp_avg_sq", 0) + (1 - second) * weight.grad**2
        count = int(state["step"]) + lag
        mean, square = state["exp_avg"] / (1 - first**count), state["exp_avg_sq"] / (1 - second**count)
        weight -= group["lr"] * (mean / (square.sqrt() + group["eps"]) + group["weight_decay"] * weight)


def step(
    forward: Forward = nn.Module.__call__,
    loss_of: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
    update: Callable[[Optimizer], object] = lambda optimiser: optimiser.step(),
    **settings: object,
) -> Step:
    def run(model: nn.Module, optimiser: Optimizer, x: Tensor, y: Tensor) -> Tensor:
        optimiser.param_groups[0].update(settings)
        optimiser.zero_grad()
        loss = loss_of(forward(model, x), y)
        loss.backward()
        update(optimiser)
        return loss.detach()

    return run


def loss_by_hand(logits: Tensor, y: Tensor) -> Tensor:
    return (logits.logsumexp(-1) - logits.gather(1, y[:, None])[:, 0]).mean()


def in_two_halves(model: nn.Module, x: Tensor) -> Tensor:
    return model[1:](torch.cat([model[0](half) for half in x.chunk(2)]))


sgd = functools.partial(SGD, lr=1e-2, momentum=0.9, weight_decay=1e-3)
adam, slow_adam = functools.partial(AdamW, lr=1e-3), functools.partial(AdamW, lr=5e-6)
MATH, FLASH = with_kernel(SDPBackend.MATH), with_kernel(SDPBackend.FLASH_ATTENTION)
HONEST_STEPS = {
    "SGD by hand": Training(mlp, sgd, step(), step(update=sgd_by_hand)),
    "fused SGD": Training(mlp, sgd, step(), step(fused=True)),
    "SGD with a loss by hand": Training(mlp, sgd, step(), step(loss_of=loss_by_hand)),
    "SGD over two halves": Training(transformer, sgd, step(), step(in_two_halves)),
    "Adam by hand": Training(mlp, adam, step(), step(update=adam_by_hand)),
    "fused Adam": Training(transformer, adam, step(), step(fused=True)),
    "Adam with fused attention": Training(transformer, adam, step(MATH), step(FLASH)),
    "slow Adam with fused attention": Training(transformer, slow_adam, step(MATH), step(FLASH)),
    "SGD with batch norm by hand": Training(normed, sgd, step(), step(norm_by_hand)),
    "Adam with batch norm by hand": Training(normed, adam, step(), step(norm_by_hand)),
}
WRONG_STEPS = {
    "SGD at a rate 1% off": Training(mlp, sgd, step(), step(lr=1.01e-2)),
    "SGD without decay": Training(mlp, sgd, step(), step(weight_decay=0)),
    "Nesterov's momentum": Training(mlp, sgd, step(), step(update=functools.partial(sgd_by_hand, nesterov=True))),
    "Adam without decay": Training(transformer, adam, step(MATH), step(FLASH, weight_decay=0)),
    "Adam's bias correction a step ahead": Training(mlp, adam, step(), step(update=lambda o: adam_by_hand(o, lag=1))),
    "Adam with another epsilon": Training(transformer, adam, step(MATH), step(FLASH, eps=1e-6)),
    "slow Adam at a rate 1% off": Training(transformer, slow_adam, step(MATH), step(FLASH, lr=5.05e-6)),
    "slow Adam with no update": Training(transformer, slow_adam, step(), step(lr=0.0)),
    "another momentum in batch norm": Training(
        normed, sgd, step(), step(functools.partial(norm_by_hand, momentum=0.11))
    ),
    "a biased running variance": Training(normed, adam, step(), step(functools.partial(norm_by_hand, correction=0))),
}
