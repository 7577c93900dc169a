"""A runner knows how to call one kind of model, with all preparation done before the call."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays.cases import Argument, Case
from ..arrays.changes import Change
from ..arrays.copies import copy_inputs
from ..arrays.libraries import imported_libraries
from ..arrays.nested import Outputs, map_leaves, split
from ..arrays.to_numpy import is_array, is_dense_array
from ..arrays.tracing import Watcher
from ..arrays.weights import captured_by
from ..errors import PerfguardError
from ..own_code import watched_call
from ..wording import suggest
from .onnx_model import OnnxModel

__tracebackhide__ = True

Dynamic = Mapping[str | int, Sequence[int]]  # The axes of each argument, by its name or position.
WantedOutputs = Sequence[str | int] | None  # The names or positions of the outputs to keep. None keeps all.


class RuntimeOptions(NamedTuple):
    """The settings for the runtime that ``load`` was given."""

    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None
    session_options: Any = None


class Setup(NamedTuple):
    threads: int | None = None
    transfers: bool = False
    # A module starts each call with these host values in its buffers. The side changes them from case to case.
    buffers: Mapping[str, Any] = MappingProxyType({})


def argument_names(model: Any) -> list[str]:
    """The names of the arguments that can be given by position."""
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):  # ONNX models and compiled functions have no signature.
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def unchanged(value: Any) -> Any:
    return value


# This tells how each of a model's buffers has changed since its scope began. None stands for no change.
# It is told whether the call is over.
OwnChanges = Callable[[bool], Mapping[str, Change | None]]


@dataclass  # A loop has one for each item, and a frozen one takes four times as long to make.
class Call:
    """``fn(*args, **kwargs)`` is all that is timed."""

    fn: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Any], Any] = unchanged  # This gives the result the form that the user expects.
    scope: Callable[[], AbstractContextManager[OwnChanges | None]] = nullcontext
    readable: Callable[[Any], Any] = unchanged  # This gives an argument a form in which a change shows.
    # This surrounds each single call, outside the clock.
    around: Callable[[], AbstractContextManager[object]] = nullcontext
    select: Callable[[Any], Any] = unchanged  # This picks the part of the raw result that ``finish`` keeps.
    # If the side has made its own arguments, this says which of them are the case's, and where they stand in that.
    origins: Mapping[Argument, Argument] | None = None

    def run(self) -> Any:
        with self.scope(), self.around():
            return self.finish(self.fn(*self.args, **self.kwargs))


Binder = Callable[[tuple[Any, ...], Mapping[str, Any]], Call]
OperatorSeconds = dict[str, tuple[float, int]]  # Each operator has its seconds and its number of calls.
Watched = Callable[[Watcher], Any]  # This runs a model once, and gives its output.


class StageName(NamedTuple):
    kind: Literal["code", "module", "export", "graph", "optimiser"]  # A "module" is code that is then exported.
    level: str | None = None  # This is the optimiser's level.


class Stage(NamedTuple):
    """One form that a model takes on its way to being run. ``open`` makes it ready for watching."""

    name: StageName
    open: Callable[[], AbstractContextManager[Callable[[Case], Watched]]]


def code_stage(name: StageName, runner: "Runner", setup: Setup) -> Stage:
    def watched(bind: Binder, case: Case, watcher: Watcher) -> Any:
        call = bind(*copy_inputs(case))
        with call.scope(), call.around():
            with ExitStack() as stack:
                for library in imported_libraries():
                    stack.enter_context(library.watching(watcher, call.fn))
                raw = watched_call(partial(call.fn, *call.args, **call.kwargs))
            return call.finish(raw)

    def prepare() -> AbstractContextManager[Callable[[Case], Watched]]:
        bind = runner.open(setup._replace(transfers=False))
        return nullcontext(lambda case: partial(watched, bind, case))

    return Stage(name, prepare)


class Runner:
    """Runs a plain callable, whose arguments keep their types. Subclasses convert them."""

    backend_name: str | None = None
    on_device = False
    runs_graph = False  # True for a graph with fixed types and no gradients, as opposed to code.
    dynamic: Dynamic | None = None  # ``load`` was given these axes.
    takes_dynamic = False  # True if those axes mean something for a function too.
    runtime_options = RuntimeOptions()  # These are the options that apply to this runner, as plain values.
    traced_on: Case | None = None  # The one export for all sizes was made from this case.
    is_opaque = False  # True if the result is not inspected: it is not awaited, waited for or refused.
    is_a_model = False  # False for a function, which may or may not have layers.
    requires: tuple[str, ...] = ()  # A replay needs these modules, though no pickle names them.

    def __init__(self, model: Any) -> None:
        self.model = model

    def open(self, setup: Setup) -> Binder:
        """Get ready for the model as it is now. The result turns arguments into a call."""
        return lambda args, kwargs: Call(self.model, args, kwargs)

    def _callable(self, model: Any) -> Any:
        """What is called in the model's place."""
        return model

    def stamp(self) -> object:
        """A value that changes when ``open`` has to run again. It is cheap, and so misses some changes."""
        return None

    def own_state(self) -> object:
        """A value that changes with what the model keeps between calls, but for its buffers. None if it is unknown."""
        model = self.model
        # A second one of these would share whatever the first keeps.
        has_none = inspect.isbuiltin(model) or isinstance(model, np.ufunc) or getattr(model, "__closure__", 0) is None
        return () if self.runs_graph or (has_none and not inspect.ismethod(model)) else None

    def synchronizer(self) -> Callable[[], object] | None:
        return None

    def explain(self, error: Exception, call: Call) -> str | None:
        """The misuse behind an error from the model, if there is one."""
        return None

    def verify(self) -> None:
        """Raise if the calls so far did not run where they should."""

    def randomness(self) -> str | None:
        """Why the model may give another result on each call."""
        return None

    def precision_hint(self) -> str | None:
        return None

    def widened(self) -> "Runner | None":
        """A runner of the same model for float64 inputs, which leaves this one's model as it is."""
        return self

    def weights(self) -> list[Any]:
        """The arrays that the model brings along, but for those that their library shows as they take part."""
        return [] if self.runs_graph else list(captured_by(self.model))

    def declares_narrow_floats(self) -> bool:
        """Whether the model itself says that it computes in less than float64."""
        return self.runs_graph

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        """The axes whose length the model declares, each as the id of its array and its number."""
        return set()

    @property
    def has_only_a_batch_axis(self) -> bool:
        """Whether other lengths of its other axes would each get an export of their own."""
        return False

    def parameters(self) -> Mapping[str, Any] | None:
        """The weights of a module by name, once it is open."""
        return None

    def own_array(self) -> object | None:
        """An array like those that its model should return."""
        return None

    def stages(self, setup: Setup, case: Case) -> Iterator[Stage]:
        """The model's stages, ending with the one that runs. Each also takes other cases with the same shapes."""
        yield code_stage(StageName("code"), self, setup)

    def show_values(self, setup: Setup, case: Case, watcher: Watcher) -> None:
        """Show each value that a graph computes as it was written, text included. Code shows none."""

    def operator_seconds(self, setup: Setup, case: Case, runs: int) -> OperatorSeconds | None:
        """The result of the runtime's own profiler. It is None for code, which its libraries profile."""
        return None

    def peak_bytes(self, setup: Setup, case: Case) -> int | None:
        """What its runtime allocates in one call, or None if that cannot be told. Code has no runtime of its own."""
        return 0

    def graph(self) -> OnnxModel | None:
        """The ONNX model that it ran last."""
        return None

    def exported(self) -> OnnxModel | None:
        """The ONNX model that was made from this one, for the first inputs since it was opened."""
        return None


def names_of(*runners: Runner) -> list[str]:
    """The names of the positional arguments, from the first model that has any."""
    return next(filter(None, (argument_names(runner.model) for runner in runners)), [])


def output_positions(wanted: Sequence[str | int], names: Sequence[str]) -> list[int]:
    positions = []
    for key in wanted:
        if key not in names and not (isinstance(key, int) and -len(names) <= key < len(names)):
            raise PerfguardError(
                f"outputs=[{key!r}]: the model has no such output. {suggest(key, names)} Positions work too."
            )
        positions.append(key % len(names) if isinstance(key, int) else names.index(key))
    return positions


def pick_outputs(wanted: WantedOutputs, output: Any) -> Any:
    if wanted is None:
        return output
    node = split(output)
    children = node.children if node else [output]
    names = [str(name) for name in (node and node.names) or range(len(children))]
    positions = output_positions(wanted, names)
    return Outputs((children[at] for at in positions), (names[at] for at in positions))


def picking(call: Call, wanted: WantedOutputs) -> Call:
    """The call, with only the ``wanted`` outputs in its result."""
    if wanted is None:
        return call
    select = partial(pick_outputs, wanted)
    return replace(call, finish=lambda raw: select(call.finish(raw)), select=select)


def convert_arrays(asarray: Callable[[Any], Any], value: Any, other: Callable[[Any], Any] = unchanged) -> Any:
    """Apply ``asarray`` to each dense array of numbers in ``value``, and ``other`` to its other arrays and tables."""

    def convert(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        has_no_numbers = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUTMm"
        return asarray(leaf) if is_dense_array(leaf) and not has_no_numbers else other(leaf)

    return map_leaves(convert, value)


def with_transfers(
    fn: Callable[..., Any], asarray: Callable[[Any], Any], to_numpy: Callable[[Any], Any]
) -> Callable[..., Any]:
    """Wrap ``fn`` so that it takes and returns host values."""

    def round_trip(*args: Any, **kwargs: Any) -> Any:
        return map_leaves(to_numpy, fn(*convert_arrays(asarray, args), **convert_arrays(asarray, kwargs)))

    return round_trip
