"""Read a JSON tree back into values. Nothing from the bundle is executed."""

import random
from collections import OrderedDict, deque, namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..arrays.copies import with_strides
from ..arrays.libraries import Array, library_named
from ..arrays.nested import Node, Outputs, rebuild
from ..errors import BundleError, PerfguardError
from .forms import ARGUMENT_FORMS, TEXT_FORMS
from .manifest import Tree

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
# Gives the live object for a tree that names a class, or None.
Lookup = Callable[[Tree], Any]


@dataclass(frozen=True)
class NotLoaded:
    """Stands in for an object that only the bundle's code could rebuild."""

    class_name: str


class Decoder:
    """With ``exact``, an array whose library or device is missing is an error; else it stays numpy."""

    def __init__(self, file: Callable[[str], Path], lookup: Lookup | None = None, exact: bool = False) -> None:
        self._file, self._lookup, self._exact = file, lookup, exact
        self._arrays: dict[str, Array] = {}

    def decode(self, tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        kind = tree["type"]
        if kind in TEXT_FORMS:
            return TEXT_FORMS[kind].from_text(tree["text"])
        if kind in ARGUMENT_FORMS:
            return ARGUMENT_FORMS[kind].kind(*self.decode(tree["arguments"]))
        if kind in ("generator", "RandomState", "Random"):
            return _generator(kind, self.decode(tree["state"]))
        match kind:
            case "array":
                if tree["file"] not in self._arrays:
                    self._arrays[tree["file"]] = self._array(tree)
                return self._arrays[tree["file"]]
            case "items":
                array = np.empty(len(tree["items"]), "T" if tree["dtype"] == "T" else object)
                for index, item in enumerate(tree["items"]):
                    array[index] = self.decode(item)
                return np.asarray(array.reshape(tree["shape"]), order=tree["order"])
            case "scalar":
                return self.decode(tree["array"])[()]
            case "numbers":
                return self.decode(tree["array"]).tolist()
            case "matrix" | "recarray":
                return self.decode(tree["array"]).view(getattr(np, kind))
            case "masked":
                return np.ma.MaskedArray(self.decode(tree["data"]), self.decode(tree["mask"]))
            case "library":
                return self._from_library(tree)
            case "object":
                found = self._lookup(tree) if self._lookup else None
                if found is None and self._exact:
                    raise BundleError(f"an input is a {tree['class']}, which cannot be rebuilt from data.")
                return NotLoaded(tree["class"]) if found is None else found
        return self._container(tree)

    def _array(self, tree: Tree) -> Array:
        array: Array = np.load(self._file(tree["file"]), allow_pickle=False)
        if "ml_dtype" in tree:
            import ml_dtypes

            array = array.view(getattr(ml_dtypes, tree["ml_dtype"]))
        if "strides" in tree and list(array.strides) != tree["strides"]:
            array = with_strides(array, tree["strides"])
        array.flags.writeable = tree["writeable"]
        return array

    def _from_library(self, tree: Tree) -> Any:
        parts = {name: self.decode(part) for name, part in tree["parts"].items()}
        try:
            return library_named(tree["library"]).unpack(parts)
        except (ImportError, PerfguardError):
            if self._exact or "host" not in parts:
                raise
            return parts["host"]

    def _container(self, tree: Tree) -> Any:
        items = [self.decode(item) for item in tree["items"]]
        names = [self.decode(name) for name in tree.get("names", ())]
        if "class" in tree and self._lookup and (like := self._lookup(tree)) is not None:
            return rebuild(like, Node(items, names or None))
        fields = dict(zip(names, items, strict=False))
        builders: dict[str, Callable[[], Any]] = {
            "list": lambda: items,
            "tuple": lambda: tuple(items),
            "deque": lambda: deque(items, tree["maxlen"]),
            "dict": lambda: fields,
            "OrderedDict": lambda: OrderedDict(fields),
            "SimpleNamespace": lambda: SimpleNamespace(**fields),
            "Outputs": lambda: Outputs(items, names),
            "namedtuple": lambda: namedtuple("Fields", names, rename=True)(*items),
        }
        return builders[tree["type"]]()


def _generator(kind: str, state: Any) -> Any:
    if kind == "Random":
        plain = random.Random()
        plain.setstate(state)
        return plain
    if kind == "RandomState":
        legacy = np.random.RandomState()
        legacy.set_state(state)
        return legacy
    bits = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])])()
    bits.state = state
    return np.random.Generator(bits)
