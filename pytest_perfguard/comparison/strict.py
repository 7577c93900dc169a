"""``strict``: what equal values leave open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..arrays.cases import Case
from ..arrays.to_numpy import dtype_name, kinds_of_arrays
from ..backends.runners import argument_names
from ..equivalence.align import align
from ..findings import Fault, Finding, SideName
from ..running.pair import SidePair
from ..running.side import Side

__tracebackhide__ = True


@dataclass(frozen=True)
class Breach(Finding):
    sides: tuple[SideName, SideName]

    @property
    def fault(self) -> Fault:
        return "mismatch"


@dataclass(frozen=True)
class OtherDtype(Breach):
    output: str
    dtypes: tuple[str, str]


@dataclass(frozen=True)
class ForeignArrays(Breach):
    found: tuple[str, ...]
    expected: tuple[str, ...]


@dataclass(frozen=True)
class ChangedInputs(Breach):
    arguments: tuple[str, ...]


def _dtype_of(value: Any) -> str:
    return dtype_name(value) or {float: "float64", int: "int64", complex: "complex128", bool: "bool"}.get(
        type(value), ""
    )


def other_dtypes(pair: SidePair[Side], outputs: tuple[Any, Any]) -> Iterator[Finding]:
    """Before ``post``, which may cast, unless only that makes the two alike."""
    pairs = list(align(*outputs))
    if any(each.problem for each in pairs) and pair.options.post:
        pairs = [*(each for each in pairs if not each.problem), *align(*pair.post(outputs))]
    for each in pairs:
        dtypes = _dtype_of(each.reference), _dtype_of(each.candidate)
        if dtypes[0] != dtypes[1] and not all(name.startswith(("<U", "|S")) for name in dtypes):
            yield OtherDtype(pair.names, each.name, dtypes)
            return


def _foreign_arrays(pair: SidePair[Side]) -> Iterator[Finding]:
    """With no backend, the reference's arrays are the right kind."""
    reference, candidate = pair.sides
    if candidate.runner.runs_graph:
        return
    own = candidate.runner.own_array()
    expected = reference.output_kinds if own is None else kinds_of_arrays(own)
    if foreign := candidate.output_kinds - expected - (reference.output_kinds & {"float", "complex"}):
        yield ForeignArrays(pair.names, tuple(sorted(foreign)), tuple(sorted(expected)))


def _changed_inputs(pair: SidePair[Side], case: Case) -> Iterator[Finding]:
    own = argument_names(pair.candidate.runner.model)
    names = [*(own[at] if at < len(own) else f"argument {at + 1}" for at in range(len(case[0]))), *case[1]]
    reference, candidate = pair.sides
    if pair.options.grad:  # under which code that works in place is given copies
        reference, candidate = reference.forward_only(), candidate.forward_only()
        for side in (reference, candidate):
            side.output(case, keep=False)
    if changed := [names[at] for at in candidate.changed if at not in reference.changed]:
        yield ChangedInputs(pair.names, tuple(changed))


def strict_breaches(pair: SidePair[Side], case: Case, outputs: tuple[Any, Any] | None) -> Iterator[Finding]:
    """Call right after each side's first run. ``outputs`` is ``None`` if none were kept."""
    strict = pair.options.strict
    if "inputs" in strict:
        yield from _changed_inputs(pair, case)
    if "array" in strict:
        yield from _foreign_arrays(pair)
    if "dtype" in strict and outputs:
        yield from other_dtypes(pair, outputs)
