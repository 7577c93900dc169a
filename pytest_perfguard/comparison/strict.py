"""``strict``: what equal values leave open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..arrays.cases import Case
from ..arrays.runs import Run
from ..arrays.to_numpy import dtype_name, kinds_of_arrays
from ..backends.runners import argument_names
from ..equivalence.align import align
from ..equivalence.judge import Rules
from ..findings import Fault, Finding, SideName
from ..running.side import Side
from .pair import SidePair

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


def _other_dtypes(rules: Rules, runs: tuple[Run, Run]) -> Iterator[Finding]:
    """Look before ``post``, which may cast, unless only that makes the two alike."""
    outputs = rules.join(runs[0].output, runs[1].output), runs[1].output
    pairs = list(align(*outputs))
    if any(each.problem for each in pairs) and rules.options.post:
        pairs = [*(each for each in pairs if not each.problem), *align(*rules.post(outputs))]
    for each in pairs:
        dtypes = _dtype_of(each.reference), _dtype_of(each.candidate)
        if dtypes[0] != dtypes[1] and not all(name.startswith(("<U", "|S")) for name in dtypes):
            yield OtherDtype(rules.sides, each.name, dtypes)
            return


def _foreign_arrays(pair: SidePair[Side], runs: tuple[Run, Run]) -> Iterator[Finding]:
    """With no backend, the reference's arrays are the right kind."""
    (reference, candidate), own = runs, pair.candidate.runner.own_array()
    expected = reference.array_kinds if own is None else kinds_of_arrays(own)
    if foreign := candidate.array_kinds - expected - (reference.array_kinds & {"float", "complex"}):
        yield ForeignArrays(pair.names, tuple(sorted(foreign)), tuple(sorted(expected)))


def _changed_inputs(pair: SidePair[Side], case: Case, runs: tuple[Run, Run]) -> Iterator[Finding]:
    own = argument_names(pair.candidate.runner.model)
    names = [*(own[at] if at < len(own) else f"argument {at + 1}" for at in range(len(case.args))), *case.kwargs]
    reference, candidate = runs
    if pair.options.grad:  # There, code that works in place is given copies, so each side needs one more call.
        reference, candidate = (side.forward_only().run(case, keep=False) for side in pair.sides)
    if changed := [names[at] for at in candidate.changed if at not in reference.changed]:
        yield ChangedInputs(pair.names, tuple(changed))


def strict_breaches(pair: SidePair[Side], case: Case, runs: tuple[Run, Run]) -> Iterator[Finding]:
    strict = pair.options.strict
    if "inputs" in strict:
        yield from _changed_inputs(pair, case, runs)
    if "array" in strict and not pair.candidate.runner.runs_graph:
        yield from _foreign_arrays(pair, runs)
    if "dtype" in strict:
        yield from _other_dtypes(pair.rules, runs)
