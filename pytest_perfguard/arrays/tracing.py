"""How any library shows the values that one call computes, in order and one at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray


class Place(NamedTuple):
    """Where a value is computed, as far as its library can tell."""

    operation: str
    module: str | None = None  # its path, which is empty for the outermost one
    kind: str | None = None  # that module's class
    source: str | None = None  # file:line
    node: str | None = None  # of an ONNX graph
    takes_bias: bool = False  # the module is of a kind that may add a bias


class Program(NamedTuple):
    """A few steps as a file that runs on its own."""

    suffix: str
    data: bytes
    inputs: Mapping[str, NDArray[Any]]
    output: NDArray[Any]  # what the file gave when it was loaded again and run
    level: str | None = None  # the optimisation that it has to run with
    entries: Sequence[tuple[str, str]] = ()  # and its settings


class Recipe(Protocol):
    """How one step computes its value from others."""

    def assemble(self, recipes: Mapping[int, Any], given: Mapping[int, NDArray[Any]], last: int) -> Program:
        """The steps of ``recipes``, which are all of this kind, from the ``given`` values to that of ``last``."""


class Step(NamedTuple):
    place: Place
    sources: Sequence[int]  # the numbers of the steps that it reads
    read: Callable[[], NDArray[Any]]  # valid only while the step is being shown
    recipe: Callable[[], Recipe] | None = None
    is_given: bool = False  # an input, or whatever else no step has computed; its place is its first reader's


class Seen(NamedTuple):
    number: int
    replacement: NDArray[Any] | None = None  # the call goes on with this in place of the step's value


Watcher = Callable[[Step], Seen]
