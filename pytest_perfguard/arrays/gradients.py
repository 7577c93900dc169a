"""An output together with its gradients, and what a library needs to offer for that."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

PREFIX = "grad of "
NO_PARTNER = "no partner"  # This stands for the gradient of a parameter that the other side has no match for.


class Differentiated(NamedTuple):
    output: Any
    gradients: dict[str, Any]  # by what they are of; None where the output does not depend on it


class Backward(NamedTuple):
    """What to differentiate."""

    forward: Callable[[Sequence[Any]], Any]  # from the inputs to the output
    pick: Callable[[Any], list[Any]]  # the output's float arrays that take part
    upstream: Callable[[list[Any]], list[Any]]  # the gradient that comes down to each of those


class Differentiator(Protocol):
    traces: bool  # True if the forward pass gets stand-ins for the inputs, whose values cannot be read.

    def convert(self, value: Any) -> Any:
        """An array of any library as one of this library's."""

    def upstream_like(self, values: NDArray[Any], output: Any) -> Any:
        """Complex values follow torch's convention."""

    def prepare(
        self, backward: Backward, inputs: Sequence[Any], parameters: Sequence[Any]
    ) -> Callable[[], tuple[Any, list[Any]]]:
        """A call that gives the output, and a gradient for each of the inputs and then the parameters."""

    def as_torch_has_it(self, gradient: Any) -> Any:
        """Libraries differ in whether the gradient of a complex value is conjugated."""
