"""Gradients from torch.autograd.grad, which leaves every ``.grad`` alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...arrays.gradients import Backward
from ...arrays.libraries import Array

__tracebackhide__ = True


class TorchDifferentiator:
    traces = False

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._works_in_place = False

    def convert(self, value: Any) -> Any:
        return value if isinstance(value, torch.Tensor) else self._convert(value)

    def upstream_like(self, values: Array, output: Any) -> Any:
        return torch.from_numpy(values).to(output.device, output.dtype)

    def _forward(self, backward: Backward, variables: list[Any]) -> Any:
        if not self._works_in_place:
            try:
                return backward.forward(variables)
            except RuntimeError as error:
                if "leaf Variable that requires grad" not in str(error):
                    raise
            self._works_in_place = True
        return backward.forward([variable.clone() for variable in variables])

    def prepare(
        self, backward: Backward, inputs: Sequence[Any], parameters: Sequence[Any]
    ) -> Callable[[], tuple[Any, list[Any]]]:
        with torch.inference_mode(False):
            variables = [(each.clone() if each.is_inference() else each.detach()).requires_grad_() for each in inputs]
        for variable, given in zip(variables, inputs, strict=True):
            vars(variable).update(vars(given))  # torch.compile's marks on dynamic axes are attributes.
        wanted = [*variables, *parameters]
        trainable = [each for each in wanted if each.requires_grad]

        def run() -> tuple[Any, list[Any]]:
            with torch.inference_mode(False), torch.enable_grad():
                output = self._forward(backward, variables)
                picked = backward.pick(output)
                pairs = [pair for pair in zip(picked, backward.upstream(picked), strict=True) if pair[0].requires_grad]
                if not pairs:
                    return output, [None] * len(wanted)
                outputs, upstream = zip(*pairs, strict=True)
                found = iter(torch.autograd.grad(outputs, trainable, upstream, allow_unused=True))
            return output, [next(found) if each.requires_grad else None for each in wanted]

        return run

    def as_torch_has_it(self, gradient: Any) -> Any:
        return gradient
