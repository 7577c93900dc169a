"""Turn a call into one that also gives gradients, with the same upstream gradient on every side."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.cases import Case, arguments_of, name_of
from ..arrays.gradients import NO_PARTNER, Backward, Differentiated, Differentiator
from ..arrays.libraries import Array, Library, imported_libraries, library_of
from ..arrays.nested import leaves, map_leaves, split
from ..arrays.to_numpy import dtype_name, has_floats, is_dense_array, leaf_to_host
from ..backends.names import library_behind
from ..backends.runners import Call, Runner, convert_arrays
from ..errors import PerfguardError
from ..wording import error_line

__tracebackhide__ = True

Shape = tuple[int, ...]
# Upstream gradients are (k + 0.5) / 16 for whole k from -24 to 23, so they lie within 1.5 of 0 and need 6 bits.
_UPSTREAM_STEPS, _STEPS_PER_UNIT = 24, 16


class GradientPlan(NamedTuple):
    argument_names: Sequence[str] = ()
    # Each shared name maps to this side's own. None stands for all parameters that can be trained.
    parameters: Mapping[str, str] | None = None
    without_partner: Sequence[str] = ()  # These parameters are trained, but the other module has no match for them.
    out_axis: int = 0  # This and ``stacks`` say how a loop's outputs are joined.
    stacks: bool = False


class Parameter(NamedTuple):
    """Enough of a module's parameter to find its partner in another module."""

    shape: Shape
    values: Any  # A recording keeps only a sample of them.
    is_trained: bool


def parameter_label(name: str) -> str:
    """A parameter goes by this if an input has its name."""
    return f"parameter {name}"


class Item(NamedTuple):
    """One call of a loop."""

    number: int
    total: int


def _named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if (node := split(value)) is None:
        yield name, value
        return
    for key, child in zip(node.names or range(len(node.children)), node.children, strict=True):
        yield from _named_leaves(f"{name}.{key}" if isinstance(key, str) else f"{name}[{key!r}]", child)


def named_inputs(case: Case, names: Sequence[str]) -> list[tuple[str, Any]]:
    """Every leaf, in the order of ``leaves``."""
    named = ((name_of(argument, names), value) for argument, value in arguments_of(case).items())
    return [leaf for name, value in named for leaf in _named_leaves(name, value)]


def _in_fixed_order(value: Any) -> Iterator[Any]:
    """Two dicts are equal whatever the order of their keys."""
    if (node := split(value)) is None:
        yield value
        return
    order = list(range(len(node.children)))
    if (names := node.names) and not isinstance(value, tuple):
        order.sort(key=lambda at: str(names[at]))
    for at in order:
        yield from _in_fixed_order(node.children[at])


def _seeded(shape: Shape, occurrence: int, is_complex: bool) -> Array:
    """An upstream gradient of both signs, never 0, and exact in every float type. Equal values would hide a softmax's.

    The seed is the size, so that an output gets the same values when it is flattened or gains an axis of length 1.
    """
    rng = np.random.default_rng(zlib.crc32(repr((math.prod(shape), occurrence)).encode()))
    steps = (rng.integers(-_UPSTREAM_STEPS, _UPSTREAM_STEPS, shape, np.int8) for _ in range(2))
    real, imaginary = ((each + np.float32(0.5)) / _STEPS_PER_UNIT for each in steps)
    return np.asarray(real + 1j * imaginary if is_complex else real)


def _cannot(why: str) -> PerfguardError:
    return PerfguardError(f"grad=True, but this side cannot be differentiated: {why}")


class Differentiation:
    """Differentiates the calls of one side."""

    def __init__(self, runner: Runner, plan: GradientPlan) -> None:
        self._runner, self._plan = runner, plan
        self._found: tuple[Library, Differentiator] | None = None
        self._whole: dict[tuple[Shape, int, bool], Array] = {}
        self._upstream: dict[tuple[object, ...], Any] = {}
        self.shapes: list[Shape] = []  # These outputs took part in the first call.

    @property
    def traces(self) -> bool:
        return bool(self._found and self._found[1].traces)

    def _libraries_met(self, call: Call) -> Iterator[Library | None]:
        """The backend's library, then those of the arguments, and only then those of a trial call's result."""
        own = library_behind(self._runner.backend_name or "")
        yield from (library for library in imported_libraries() if library.name == own)
        yield from map(library_of, leaves((call.args, call.kwargs)))
        yield from map(library_of, leaves(call.fn(*call.args, **call.kwargs)))

    def _find_library(self, call: Call) -> tuple[Library, Differentiator]:
        if self._runner.runs_graph:
            raise _cannot("an ONNX model has no gradients. Compare them in a check of its own, on torch or jax.")
        for library in self._libraries_met(call):
            if library and (differentiator := library.differentiator()):
                return library, differentiator
        raise _cannot("it neither takes nor returns torch's or jax's arrays. Load it on one of those backends.")

    def _upstream_for(self, output: Any, occurrence: int, item: Item | None, differentiator: Differentiator) -> Any:
        shape, plan = tuple(output.shape), self._plan
        key = shape, occurrence, item, output.dtype
        if key not in self._upstream:
            rows: tuple[slice | int, ...] = ()
            if item and (shape or plan.stacks):  # One call of a loop gets its own rows of the batched call's gradient.
                axis = plan.out_axis % (len(shape) + plan.stacks)
                length = 1 if plan.stacks else shape[axis]
                own = item.number if plan.stacks else slice(item.number * length, (item.number + 1) * length)
                rows = (*[slice(None)] * axis, own)
                shape = (*shape[:axis], length * item.total, *shape[axis + (not plan.stacks) :])
            whole = shape, occurrence, dtype_name(output).startswith("complex")
            if whole not in self._whole:
                self._whole[whole] = _seeded(*whole)
            self._upstream[key] = differentiator.upstream_like(np.array(self._whole[whole][rows]), output)
        return self._upstream[key]

    def _parameters(self) -> dict[str, Any]:
        own = self._runner.parameters() or {}
        if self._plan.parameters is None:
            return {name: weight for name, weight in own.items() if weight.requires_grad}
        return {name: own[own_name] for name, own_name in self._plan.parameters.items()}

    def of(self, call: Call, item: Item | None) -> Call:
        with call.scope():
            library, differentiator = self._found = self._found or self._find_library(call)
            case = convert_arrays(differentiator.convert, Case(call.args, call.kwargs))
        named = named_inputs(case, self._plan.argument_names)
        places = [at for at, (_, leaf) in enumerate(named) if is_dense_array(leaf) and has_floats(leaf)]
        parameters = self._parameters()
        if not (places or parameters):
            raise _cannot("it has no float input, and no parameters that both sides have as torch modules.")

        def forward(variables: Sequence[Any]) -> Any:
            given = dict(zip(places, variables, strict=True))
            values = (given.get(at, leaf) for at, (_, leaf) in enumerate(named))
            args, kwargs = map_leaves(lambda _: next(values), case)
            return call.fn(*args, **kwargs)

        def pick(output: Any) -> list[Any]:
            found: list[Any] = [
                leaf
                for leaf in _in_fixed_order(call.select(output))
                if isinstance(leaf, library.types) and has_floats(leaf)
            ]
            if not found:
                raise _cannot(f"it returns no array of floats from {library.name}.")
            self.shapes = self.shapes or [tuple(leaf.shape) for leaf in found]
            return found

        def upstream(picked: list[Any]) -> list[Any]:
            seen, found = Counter[int](), []
            for output in picked:
                found.append(self._upstream_for(output, seen[math.prod(output.shape)], item, differentiator))
                seen[math.prod(output.shape)] += 1
            return found

        variables = [named[at][1] for at in places]
        run = differentiator.prepare(Backward(forward, pick, upstream), variables, list(parameters.values()))
        names = [named[at][0] for at in places]
        names += [parameter_label(name) if name in names else name for name in parameters]

        def differentiate(*_: object, **__: object) -> tuple[Any, list[Any]]:
            try:
                return run()
            except PerfguardError:
                raise
            except Exception as error:
                call.fn(*case[0], **case[1])  # If the call itself fails, its error comes first.
                raise _cannot(error_line(error)) from error

        def finish(raw: tuple[Any, list[Any]]) -> Differentiated:
            gradients = (
                None if each is None else leaf_to_host(differentiator.as_torch_has_it(each)) for each in raw[1]
            )
            unchecked = dict.fromkeys(self._plan.without_partner, NO_PARTNER)
            return Differentiated(call.finish(raw[0]), {**dict(zip(names, gradients, strict=True)), **unchecked})

        return replace(call, fn=differentiate, args=case[0], kwargs=case[1], finish=finish)
