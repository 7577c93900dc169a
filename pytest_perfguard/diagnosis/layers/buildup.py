"""Measure the error that each step adds by itself, by giving every step of the candidate the reference's inputs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...arrays.libraries import Array
from ...arrays.tracing import Step
from .findings import Contribution
from .matching import REFERENCE, Matching, Pair
from .sketches import Sketch, arranged_like, distance, sketch_of
from .traces import Trace
from .watching import Enough

_MOST_BYTES, _LEAST_WINDOWS = 2**26, 3  # Values are held in windows of at most this size, and never all at once.
_TRUSTED = 0.08  # Two values that are further apart may be each other's nearest by chance.
_LOOK_AHEAD = 400  # One run sketches this many steps, since later ones have drifted too far to be paired.
_MOST_FUSED = 2  # An error that follows more unpaired steps than this cannot be put down to one place.
_WORTH_NAMING = 0.1  # An error below this share of the largest is not listed.


class Added(NamedTuple):
    error: float
    first: int  # The error arose in the steps from this one on, whose values could not be compared.


def _forced_sketches(matching: Matching, partner_of: Mapping[int, int]) -> dict[int, Sketch]:
    """Sketch the candidate's later steps, in a run where each paired step has exactly its partner's value."""
    reference, candidate = matching.traces
    later = set(range(len(candidate.values))) - candidate.ancestors(partner_of, lambda _: True)
    forced, sketches = _paired_inputs(candidate, later, partner_of), {}
    given = reference.fetch({partner_of[number] for number in forced})

    def look(number: int, step: Step) -> Array | None:
        if number in later:
            sketches[number] = sketch_of(step.read())
        if len(sketches) == _LOOK_AHEAD:
            raise Enough
        return arranged_like(given[partner_of[number]], step.read()) if number in forced else None

    candidate.watch_changed(look)
    return sketches


def _paired_inputs(candidate: Trace, steps: set[int], partner_of: Mapping[int, int]) -> set[int]:
    reached = candidate.ancestors(steps, lambda number: number in steps or number not in partner_of)
    return {source for number in reached for source in candidate.values[number].sources if source in partner_of}


def _next_pairs(matching: Matching, partner_of: Mapping[int, int]) -> dict[Pair, float]:
    """Pair only the next few steps. Once much error has built up, the nearest value is no longer the counterpart."""
    if partner_of:
        pairs = matching.counterparts_among(_forced_sketches(matching, partner_of), after=max(partner_of.values()))
    else:
        pairs = matching.counterparts
    near = list(itertools.takewhile(lambda pair: pairs[pair] <= _TRUSTED, pairs))
    return {pair: pairs[pair] for pair in near or list(pairs)[:1]}


def _windows(trace: Trace, pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Split the pairs into windows, so that only one window's values are in memory at a time."""
    room = min(
        _MOST_BYTES, sum(trace.size_of(at) for at, each in enumerate(trace.values) if each.is_computed) / _LEAST_WINDOWS
    )
    window, size = [], 0
    for pair in pairs:
        window.append(pair)
        if (size := size + trace.size_of(pair[REFERENCE])) >= room:
            yield window
            window, size = [], 0
    if window:
        yield window


def _errors_in(matching: Matching, window: Sequence[Pair], partner_of: dict[int, int]) -> dict[int, float]:
    reference, candidate = matching.traces
    measured, errors = {other for _, other in window}, {}
    forced = measured | _paired_inputs(candidate, measured, partner_of)
    given = reference.fetch({partner_of[number] for number in forced})

    def look(number: int, step: Step) -> Array | None:
        if number not in forced:
            return None
        exact = arranged_like(given[partner_of[number]], step.read())
        if number in measured:
            errors[partner_of[number]] = distance(exact, step.read())
        if len(errors) == len(measured):
            raise Enough
        return exact

    candidate.watch_changed(look)
    return errors


def _of_single_steps(
    matching: Matching, errors: Mapping[int, float], partner_of: Mapping[int, int]
) -> dict[int, Added]:
    """Keep the errors that can be put down to one step, or to a few that the candidate has fused."""
    reference, paired = matching.traces[REFERENCE], set(partner_of.values())

    def is_unpaired(number: int) -> bool:
        partner = matching.partners[REFERENCE][number]
        return reference.origin_of(number) not in paired and partner.distance > matching.rounding

    found = {}
    for number, error in errors.items():
        unpaired = reference.ancestors(reference.values[number].sources, is_unpaired)
        before = [at for at in unpaired if reference.values[at].is_computed and reference.values[at].varies]
        if len(before) <= _MOST_FUSED:
            found[number] = Added(error, min(before, default=number))
    return found


def added_errors(matching: Matching, errors: dict[int, Added]) -> None:
    """Fill ``errors``, by the reference's step. It is filled in place because the time may run out."""
    partner_of: dict[int, int] = {}
    doubtful: dict[int, Added] = {}  # A distant pair's error waits here until later pairs confirm the pairing.
    while pairs := _next_pairs(matching, partner_of):
        is_trusted = max(pairs.values()) <= _TRUSTED
        errors.update(doubtful if is_trusted else {})
        doubtful = {}
        partner_of.update((other, number) for number, other in pairs)
        for window in _windows(matching.traces[REFERENCE], list(pairs)):
            found = _errors_in(matching, window, partner_of)
            (errors if is_trusted else doubtful).update(_of_single_steps(matching, found, partner_of))


def contributions(reference: Trace, errors: Mapping[int, Added], rounding: float) -> list[Contribution]:
    """Return the largest error of each place, the largest first."""
    least = max(_WORTH_NAMING * max((each.error for each in errors.values()), default=0), rounding)
    by_name: dict[object, Contribution] = {}
    for number, (error, first) in sorted(errors.items(), key=lambda item: -item[1].error):
        if error > least:
            spot, start = reference.spot_of(number), reference.spot_of(first)
            found = Contribution(spot, error, None if start.name == spot.name else start)
            by_name.setdefault((spot.name, spot.visit), found)
    return list(by_name.values())
