"""From what the experiments have shown to what is said: one place, a range, or error that builds up."""

from collections.abc import Mapping

from ...findings import Finding
from .buildup import Added, contributions
from .findings import BuildsUp, Contribution, ErrorByLayer, Excerpt, LayerError, Located, Where
from .matching import REFERENCE
from .naming import Sides, spot_of, unconfirmed_place
from .search import Confirmed, Search
from .sketches import rounding_of, sketch_distance

_MOST_NAMED, _MANY_PLACES = 3, 8
_GRADUAL = 0.3  # a step that adds more is a fault of its own


def _narrows(found: Confirmed) -> bool:
    """Whether one side computes in a narrower type here, as after quantisation."""
    widths = []
    for side, trace in enumerate(found.agreement.traces):
        values = (trace.values[number] for number in (*found.region(side), *found.inputs(side)))
        widths.append(min((each.dtype.itemsize for each in values if each.sketch.kind == "values"), default=8))
    return min(widths) < min(max(widths), 4)


def _builds_up(adding: list[Contribution], found: Confirmed | None) -> bool:
    if len(adding) < 2:
        return False
    if found and _narrows(found):
        return True
    kinds = {(each.spot.place.kind, each.spot.place.operation) for each in adding}
    is_everywhere = found is None or (len(kinds) > 1 and len(adding) >= _MANY_PLACES)
    return is_everywhere and adding[0].error <= _GRADUAL


def _error_by_layer(search: Search, place: Confirmed | None) -> list[Finding]:
    reference, distances = search.matching.traces[REFERENCE], {}
    if place:  # its two values may be too far apart to have found each other
        one, other = (trace.values[at].sketch for trace, at in zip(search.matching.traces, place.pair, strict=True))
        distances[reference.origin_of(place.pair[REFERENCE])] = min(sketch_distance(one, other), 1.0)
    start = min(distances, default=len(reference.values))
    distances = {number: apart for (number, _), apart in search.matching.counterparts.items()} | distances
    errors = (LayerError(spot_of(reference, [at]).name, distances[at], at >= start) for at in sorted(distances))
    return [ErrorByLayer(tuple(errors))] if len(distances) > 1 else []


def outcome_of(
    sides: Sides, search: Search, place: Where | None, errors: Mapping[int, Added], excerpt: Excerpt | None
) -> list[Finding]:
    """``errors`` holds what each of the reference's steps adds by itself, as far as that was measured."""
    found, reference = search.confirmed, search.matching.traces[REFERENCE]
    least = search.matching.rounding if found else max(rounding_of(value.dtype) for value in reference.values) / 4
    adding = contributions(reference, errors, least)
    if _builds_up(adding, found):
        builds_up = BuildsUp(sides, tuple(adding[:_MOST_NAMED]), len(adding), follows_a_place=False)
        return [builds_up, *_error_by_layer(search, None)]
    if not (found and place):
        between = unconfirmed_place(sides, search.agreement) if search.agreement else None
        return [*filter(None, [between]), *_error_by_layer(search, None)]
    findings: list[Finding] = [place]
    if isinstance(place, Located) and (others := [each for each in adding if each.spot.name != place.spot.name]):
        findings.append(BuildsUp(sides, tuple(others[:_MOST_NAMED]), len(others), follows_a_place=True))
    return [*findings, *filter(None, [excerpt]), *_error_by_layer(search, found)]
