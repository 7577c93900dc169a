"""The global random state of Python, numpy and the frameworks, from which every judged call starts."""

import ctypes
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .fingerprints import fingerprint
from .libraries import imported_libraries

_TWISTER_BYTES = 4 * (624 + 1)  # MT19937 holds 624 words and a position.


class RandomState(NamedTuple):
    by_library: Mapping[str, Any]  # This holds only plain values and arrays.
    numpy_bytes: bytes | None = None


def _numpy_bytes() -> bytes | None:
    """numpy takes as long to get or set its state as a small check does to compare, so we first look for a change."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if type(bits) is np.random.MT19937 else None


def _is_numpy_at(state: RandomState) -> bool:
    """A spare normal value lies outside those bytes, and may have been drawn."""
    is_known = state.numpy_bytes is not None and not state.by_library["numpy"]["has_gauss"]
    return is_known and state.numpy_bytes == _numpy_bytes()


def random_state(earlier: RandomState | None = None) -> RandomState:
    states = {library.name: state for library in imported_libraries() if (state := library.random_state())}
    python = random.getstate()
    if earlier and python == earlier.by_library["python"]:
        python = earlier.by_library["python"]  # One copy will do.
    if earlier and _is_numpy_at(earlier):
        return RandomState({**states, "python": python, "numpy": earlier.by_library["numpy"]}, earlier.numpy_bytes)
    return RandomState({**states, "python": python, "numpy": np.random.get_state(legacy=False)}, _numpy_bytes())


def set_random_state(state: RandomState) -> None:
    random.setstate(state.by_library["python"])
    if not _is_numpy_at(state):
        np.random.set_state(state.by_library["numpy"])
    for library in imported_libraries():
        if library.name in state.by_library:
            library.set_random_state(state.by_library[library.name])


def changed_states(one: RandomState, other: RandomState) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give both states of the libraries in which they differ. One that was imported in between does not count."""
    ones, others = one.by_library, other.by_library
    names = [name for name in sorted(ones.keys() & others.keys()) if ones[name] is not others[name]]
    # Python's state is 625 integers, which a fingerprint would go through one by one.
    changed = [
        name
        for name in names
        if (ones[name] != others[name] if name == "python" else fingerprint(ones[name]) != fingerprint(others[name]))
    ]
    return {name: ones[name] for name in changed}, {name: others[name] for name in changed}


def are_same_state(one: RandomState | None, other: RandomState | None) -> bool:
    """A state that was not noted does not count."""
    return one is None or other is None or not changed_states(one, other)[0]
