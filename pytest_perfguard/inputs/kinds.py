"""The kinds of varied input. To add one, write its record here, and allow its name in ``KindOfInput``."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from ..options import WIDE
from .discrete import extremes, other_integers, other_scalars, padded_masks
from .example import Example, Variation
from .layouts import layout_variations
from .lengths import empty_axes, length_variations
from .values import other_scales, other_signs, other_values, special_values


class InputKind(NamedTuple):
    name: str
    variations: Callable[[Example], Iterator[Variation]]  # Each of these brings the words that describe it.
    part_of: Literal["default", "wide"] | None = "default"  # vary=True has the first, and "wide" has both.
    rescales: bool = False  # True if outputs may grow or shrink with it, and their tolerance should follow.
    has_special_values: bool = False  # True if a NaN or an infinity from the reference is an answer like any other.
    varies: Callable[[Example], Sequence[int]] = lambda _: ()  # No other kind changes the values of these leaves.


KINDS = (
    InputKind("values", other_values),
    InputKind("shapes", length_variations),
    InputKind("signs", other_signs),
    InputKind("scale", other_scales, rescales=True),
    InputKind("layout", layout_variations),
    InputKind("nan", special_values, None, has_special_values=True),
    InputKind("masks", padded_masks, "wide", varies=lambda example: example.full_masks),
    InputKind("integers", other_integers, "wide", varies=lambda example: example.integers),
    InputKind("scalars", other_scalars, "wide", varies=lambda example: example.scalars),
    InputKind("empty", empty_axes, None, has_special_values=True),
    InputKind("extremes", extremes, None, rescales=True),
)


def kinds_for(vary: bool | Sequence[str]) -> list[InputKind]:
    named = () if isinstance(vary, bool) else vary
    groups = ("default", "wide") if WIDE in named else ("default",) if vary is True else ()
    return [kind for kind in KINDS if kind.name in named or kind.part_of in groups]


def variations_of(example: Example, kinds: Sequence[InputKind]) -> list[tuple[InputKind, Variation]]:
    """Plain draws go first, so that a bug which any input shows is not put down to something special.

    The other kinds then take turns.
    """
    plain, *others = ([(kind, each) for each in kind.variations(example)] if kind in kinds else [] for kind in KINDS)
    return [*plain, *(each for turn in itertools.zip_longest(*others) for each in turn if each)]
