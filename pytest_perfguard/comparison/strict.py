"""``strict``: what equal values leave open."""

from collections.abc import Iterator
from typing import Any

from ..arrays.cases import Case
from ..arrays.runs import Run
from ..arrays.to_numpy import dtype_name, kinds_of_arrays
from ..backends.runners import argument_names
from ..equivalence.align import align
from ..equivalence.judge import Rules
from ..findings import Breach, Doubt, Finding
from ..running.side import Side
from ..wording import some
from .pair import SidePair

__tracebackhide__ = True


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
            (reference, candidate), (wanted, got) = rules.sides, dtypes
            yield Breach(
                f"strict: {each.name} of the {candidate.label} is {got}, but the {reference.role}'s is {wanted}"
            )
            return


def _foreign_arrays(pair: SidePair[Side], runs: tuple[Run, Run]) -> Iterator[Finding]:
    """With no backend, the reference's arrays are the right kind."""
    (reference, candidate), own = runs, pair.candidate.runner.own_array()
    expected = reference.array_kinds if own is None else kinds_of_arrays(own)
    if foreign := candidate.array_kinds - expected - (reference.array_kinds & {"float", "complex"}):
        found, wanted = (" and ".join(sorted(kinds)) for kinds in (foreign, expected))
        yield Breach(f"strict: the {pair.names[1].label} returns {found} values, where {wanted} arrays are expected")


def _changed_inputs(pair: SidePair[Side], case: Case, runs: tuple[Run, Run]) -> Iterator[Finding]:
    own = argument_names(pair.candidate.runner.model)
    names = [*(own[at] if at < len(own) else f"argument {at + 1}" for at in range(len(case.args))), *case.kwargs]
    reference, candidate = runs
    if pair.options.grad:  # There, code that works in place is given copies, so each side needs one more call.
        reference, candidate = (side.forward_only().run(case, keep=False) for side in pair.sides)
    if changed := [names[at] for at in candidate.changed if at not in reference.changed]:
        yield Breach(
            f"strict: the {pair.names[1].label} changes {some(changed)}, which the {pair.names[0].role} leaves alone"
        )


def about_changed_arguments(pair: SidePair[Side], runs: tuple[Run, Run]) -> Iterator[Finding]:
    one, other = (", ".join(str(position + 1) for position in run.changed) for run in runs)
    if one and other and one != other:
        yield Doubt(
            f"the {pair.names[0].label} changes argument {one}, but the {pair.names[1].label} changes argument "
            f"{other}. Return the arguments from both to have them compared."
        )


def strict_breaches(pair: SidePair[Side], case: Case, runs: tuple[Run, Run]) -> Iterator[Finding]:
    strict = pair.options.strict
    if "inputs" in strict:
        yield from _changed_inputs(pair, case, runs)
    if "array" in strict and not pair.candidate.runner.runs_graph:
        yield from _foreign_arrays(pair, runs)
    if "dtype" in strict:
        yield from _other_dtypes(pair.rules, runs)
