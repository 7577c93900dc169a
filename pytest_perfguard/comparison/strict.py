"""``strict``: what equal values leave open."""

from collections.abc import Iterator
from typing import Any

from ..arrays.cases import name_of
from ..arrays.runs import Run
from ..arrays.to_numpy import dtype_name, kinds_of_arrays
from ..equivalence.align import align
from ..equivalence.judge import Rules
from ..findings import Breach, Finding
from ..running.side import Side
from ..wording import some
from .pair import SidePair

__tracebackhide__ = True

_ON_THE_HOST = ("scipy.sparse", "pandas", "polars", "pyarrow")  # The numpy backend takes these as they are.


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
    may_match = {"float", "complex", *(_ON_THE_HOST if expected == {"numpy"} else ())}
    if foreign := candidate.array_kinds - expected - (reference.array_kinds & may_match):
        found, wanted = (" and ".join(sorted(kinds)) for kinds in (foreign, expected))
        yield Breach(f"strict: the {pair.names[1].label} returns {found} values, where {wanted} arrays are expected")


def _changed_inputs(rules: Rules, runs: tuple[Run, Run]) -> Iterator[Finding]:
    """Unlike the changes that are judged anyway, this covers private attributes and spent arrays too."""
    (reference, candidate), names = rules.sides, rules.argument_names
    if changed := [name_of(each, names) for each in runs[1].changed if each not in runs[0].changed]:
        yield Breach(f"strict: the {candidate.label} changes {some(changed)}, which the {reference.role} leaves alone")


def strict_breaches(pair: SidePair[Side], runs: tuple[Run, Run]) -> Iterator[Finding]:
    strict = pair.options.strict
    if "inputs" in strict:
        yield from _changed_inputs(pair.rules, runs)
    if "array" in strict and not pair.candidate.runner.runs_graph:
        yield from _foreign_arrays(pair, runs)
    if "dtype" in strict:
        yield from _other_dtypes(pair.rules, runs)
