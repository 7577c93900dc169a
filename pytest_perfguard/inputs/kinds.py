"""The kinds of varied input. To add one, write its record here, and allow its name in ``KindOfInput``."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .example import Example, Variation
from .layouts import layout_variations
from .lengths import length_variations
from .values import other_scales, other_signs, other_values, special_values


class InputKind(NamedTuple):
    name: str
    variations: Callable[[Example], Iterator[Variation]]  # Each of these brings the words that describe it.
    is_default: bool = True  # True if vary=True includes it.
    rescales: bool = False  # True if outputs may grow or shrink with it, and their tolerance should follow.
    has_special_values: bool = False  # True if a NaN or an infinity from the reference is an answer like any other.


KINDS = (
    InputKind("values", other_values),
    InputKind("shapes", length_variations),
    InputKind("signs", other_signs),
    InputKind("scale", other_scales, rescales=True),
    InputKind("layout", layout_variations),
    InputKind("nan", special_values, is_default=False, has_special_values=True),
)


def kinds_for(vary: bool | Sequence[str]) -> list[InputKind]:
    return [kind for kind in KINDS if (kind.is_default if isinstance(vary, bool) else kind.name in vary)]


def variations_of(example: Example, kinds: Sequence[InputKind]) -> list[tuple[InputKind, Variation]]:
    """Plain draws go first, so that a bug which any input shows is not put down to something special.

    The other kinds then take turns.
    """
    plain, *others = ([(kind, each) for each in kind.variations(example)] if kind in kinds else [] for kind in KINDS)
    return [*plain, *(each for turn in itertools.zip_longest(*others) for each in turn if each)]
