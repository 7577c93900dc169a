"""Random generators, from their stored state."""

import random
from typing import Any

import numpy as np

from ..arrays.libraries import expect
from ..arrays.nested import leaves

GENERATOR_TYPES = ("generator", "RandomState", "Random")
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_TWISTER_WORDS = 624  # This is the length of MT19937's state, the longest of all.
_PHILOX_WORDS = 4  # This is the length of Philox's buffer.


def _is_part_of_a_state(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim == 1 and value.size <= _TWISTER_WORDS and value.dtype.kind == "u"
    return value is None or type(value) in (int, float, str)


def _check_position(state: Any) -> None:
    """numpy reads at any position that it is given."""
    expect(0 <= state["state"].get("pos", 0) <= _TWISTER_WORDS, "a position inside the generator's state")
    expect(0 <= state.get("buffer_pos", 0) <= _PHILOX_WORDS, "a position inside the generator's buffer")


def generator_from(kind: str, state: Any) -> random.Random | np.random.RandomState | np.random.Generator:
    expect(all(map(_is_part_of_a_state, leaves(state))), "a generator's state")
    if kind == "Random":
        plain = random.Random()
        plain.setstate(state)
        return plain
    if kind == "RandomState":
        legacy = np.random.RandomState()
        legacy.set_state(state)
        _check_position(legacy.get_state(legacy=False))
        return legacy
    expect(state["bit_generator"] in _BIT_GENERATORS, "one of numpy's bit generators")
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    _check_position(bits.state)
    return np.random.Generator(bits)
