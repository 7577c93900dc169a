"""Gradients from jax.vjp."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ...arrays.gradients import Backward
from ...arrays.libraries import Array
from ...arrays.nested import leaves, map_leaves
from ...arrays.to_numpy import leaf_to_host

__tracebackhide__ = True


class JaxDifferentiator:
    traces = True

    def convert(self, value: Any) -> Any:
        return value if isinstance(value, jax.Array) else jax.numpy.asarray(leaf_to_host(value)).block_until_ready()

    def upstream_like(self, values: Array, output: Any) -> Any:
        return jax.numpy.asarray(values.conj().astype(output.dtype))

    def prepare(
        self, backward: Backward, inputs: Sequence[Any], parameters: Sequence[Any]
    ) -> Callable[[], tuple[Any, list[Any]]]:
        def run() -> tuple[Any, list[Any]]:
            traced: list[Any] = []

            # jax takes only containers that it knows, so the arrays travel in lists.
            def flat(*variables: Any) -> tuple[list[Any], list[Any]]:
                traced.append(output := backward.forward(variables))
                return backward.pick(output), [leaf for leaf in leaves(output) if isinstance(leaf, jax.Array)]

            picked, pull_back, arrays = jax.vjp(flat, *inputs, has_aux=True)
            values = iter(arrays)
            output = map_leaves(lambda leaf: next(values) if isinstance(leaf, jax.Array) else leaf, traced.pop())
            return output, list(pull_back(backward.upstream(picked)))

        return run

    def as_torch_has_it(self, gradient: Any) -> Any:
        return leaf_to_host(gradient).conj()
