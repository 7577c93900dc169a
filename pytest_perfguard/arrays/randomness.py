"""The global random state of Python, numpy and the frameworks, from which every judged call starts."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from .fingerprints import fingerprint
from .libraries import imported_libraries

RandomState = Mapping[str, Any]  # By library. It holds only plain values and arrays.


def random_state() -> RandomState:
    states = {library.name: state for library in imported_libraries() if (state := library.random_state())}
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False), **states}


def set_random_state(state: RandomState) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    for library in imported_libraries():
        if library.name in state:
            library.set_random_state(state[library.name])


def are_same_state(one: RandomState | None, other: RandomState | None) -> bool:
    """A library that was imported in between does not count, nor does a state that was not noted."""
    if one is None or other is None:
        return True
    return all(fingerprint(one[name]) == fingerprint(other[name]) for name in one.keys() & other.keys())
