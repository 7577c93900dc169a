"""The varied inputs of a check, the most telling first."""

import itertools
from collections.abc import Collection

from .example import Example
from .layouts import layout_variations
from .lengths import length_variations
from .values import value_variations
from .variation import Variation

# A plain draw goes first, so that a bug which any other input shows is not put down to something special.
_ORDER = ("values", "shapes", "signs", "scale", "layout", "nan")


def variations_of(example: Example, kinds: Collection[str], fixed_axes: Collection[tuple[int, int]]) -> list[Variation]:
    found = [*value_variations(example), *length_variations(example, fixed_axes), *layout_variations(example)]
    values, *others = ([each for each in found if each.kind == kind and kind in kinds] for kind in _ORDER)
    return [*values, *(each for turn in itertools.zip_longest(*others) for each in turn if each)]
