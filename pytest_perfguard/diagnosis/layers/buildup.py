"""Measure the error that each step adds by itself, by giving every step of the candidate the reference's inputs."""

from collections.abc import Iterator, Sequence

from ...arrays.libraries import Array
from ...arrays.tracing import Step
from .arranging import arranged_like
from .findings import Contribution
from .matching import CANDIDATE, REFERENCE, Matching, Pair
from .naming import spot_of
from .sketches import distance
from .traces import Enough, Trace
from .trials import watch_changed

_MOST_BYTES, _LEAST_WINDOWS = 2**26, 3
_WORTH_NAMING = 0.1  # of the largest


def _windows(trace: Trace, pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Only the values of one are in memory at a time."""
    room = min(_MOST_BYTES, sum(trace.size_of(number) for number, _ in pairs) / _LEAST_WINDOWS)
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
    steps = candidate.ancestors(measured, lambda number: number in measured or number not in partner_of)
    forced = measured | {
        source for number in steps for source in candidate.values[number].sources if source in partner_of
    }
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

    watch_changed(candidate, look)
    return errors


def added_errors(matching: Matching, errors: dict[int, float]) -> None:
    """Fills ``errors`` by the reference's step as it goes, since time may run out."""
    pairs = matching.counterparts()
    partner_of = {pair[CANDIDATE]: pair[REFERENCE] for pair in pairs}
    for window in _windows(matching.traces[REFERENCE], pairs):
        errors.update(_errors_in(matching, window, partner_of))


def contributions(reference: Trace, errors: dict[int, float], rounding: float) -> list[Contribution]:
    """The largest first, and one for each place."""
    least, by_name = max(_WORTH_NAMING * max(errors.values(), default=0), rounding), dict[object, Contribution]()
    for number in sorted(errors, key=lambda number: -errors[number]):
        if errors[number] > least:
            spot = spot_of(reference, [number])
            by_name.setdefault((spot.name, spot.visit), Contribution(spot, errors[number]))
    return list(by_name.values())
