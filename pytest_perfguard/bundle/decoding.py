"""Read a JSON tree back into values. Nothing from the bundle is executed, and no size in it is taken on trust."""

import json
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..arrays.libraries import Array, expect, library_named, sparse_library_of
from ..arrays.nested import MAX_DEPTH, Node, Outputs, rebuild
from ..errors import BundleError, PerfguardError
from ..redaction import Replacer
from .allowance import Allowance
from .array_files import ArrayReader, laid_out
from .forms import ARGUMENT_FORMS, TEXT_FORMS
from .generators import GENERATOR_TYPES, generator_from
from .hiding import EnvironmentCopy, replaced_in
from .manifest import Tree
from .refusals import array_with, exactly

# Gives the live object for a tree that names a class, or None.
Lookup = Callable[[Tree], Any]

_DEEPEST = 2 * MAX_DEPTH  # An array of objects that is met again may lie deeper than where its depth was checked.
_COPYING_TYPES = ("scalar", "library")
# These are costs in bytes of the allowance.
_BOOL_IN_A_LIST, _NUMBER_IN_A_LIST = 8, 40  # Each item is a pointer, and a number is an object too.
_NAMED_TUPLE_CLASS, _NAMED_TUPLE_FIELD = 2**15, 2**13  # The class of a named tuple is compiled.
_KEY_COMPARISON = 16
_BIT_PAIRS_PER_BYTE = 2**10  # A long division takes a step for each pair of 32-bit digits.


@dataclass(frozen=True)
class NotLoaded:
    """Stands in for an object that only the bundle's code could rebuild."""

    class_name: str


class Decoder:
    """With ``exact``, a value that cannot be had as it was is an error; else its nearest plain form will do.

    Only with ``reveal`` is anything taken from the environment. A stranger's bundle must not get at its secrets.
    """

    def __init__(
        self,
        read: ArrayReader,
        lookup: Lookup | None = None,
        exact: bool = False,
        allowance: Allowance | None = None,
        reveal: Replacer | None = None,
    ) -> None:
        self._read, self._lookup, self._exact, self._reveal = read, lookup, exact, reveal
        self._allowance = allowance or Allowance()
        self._arrays: dict[str, Array] = {}
        self._library_values: dict[str, Any] = {}
        self._named_tuples: dict[tuple[str, ...], Callable[..., Any]] = {}
        self._open_types: list[str] = []  # These are the types of the nodes around the current one.

    def decode(self, tree: Any) -> Any:
        value = self._with_marks(tree)
        if self._reveal is None:
            return value
        return Path(self._reveal(str(value))) if isinstance(value, Path) else replaced_in(value, self._reveal)

    def _with_marks(self, tree: Any) -> Any:
        if tree is None or type(tree) in (bool, int, float, str):
            return tree
        expect(len(self._open_types) < _DEEPEST, f"at most {_DEEPEST} levels of nesting")
        self._open_types.append(exactly(str, exactly(dict, tree)["type"]))
        try:
            return self._node(tree)
        finally:
            self._open_types.pop()

    def _node(self, tree: Tree) -> Any:
        kind = tree["type"]
        if kind in TEXT_FORMS:
            return TEXT_FORMS[kind].from_text(exactly(str, tree["text"]))
        if kind in ARGUMENT_FORMS:
            return self._from_arguments(tree)
        if kind in GENERATOR_TYPES:
            return generator_from(kind, self.decode(tree["state"]))
        match kind:
            case "array":
                return self._array(tree)
            case "items":
                return self._array_of_items(tree)
            case "scalar":
                return array_with(0, self.decode(tree["array"]))[()]
            case "numbers":
                return self._numbers(tree)
            case "matrix" | "recarray":
                return exactly(np.ndarray, self.decode(tree["array"])).view(getattr(np, kind))
            case "masked":
                return self._masked(tree)
            case "library":
                return self._from_library(tree)
            case "environment":
                copy = EnvironmentCopy(*self.decode(tree["parts"]))
                return exactly(dict, copy.additions) if self._reveal is None else copy.restored()
            case "object":
                found = self._lookup(tree) if self._lookup else None
                if found is None and self._exact:
                    raise BundleError(f"an input is a {tree['class']}, which cannot be rebuilt from data.")
                return NotLoaded(exactly(str, tree["class"])) if found is None else found
        return self._container(tree)

    def _from_arguments(self, tree: Tree) -> Any:
        form, arguments = ARGUMENT_FORMS[tree["type"]], exactly(list, self.decode(tree["arguments"]))
        expect(form.accepts(arguments), f"the arguments of a {tree['type']}")
        if form.kind in (set, frozenset):
            self._spend_on_keys(arguments[0])
        if form.kind is range:  # The length of a range is a long division.
            start, stop, step = arguments
            self._allowance.spend((stop - start).bit_length() * step.bit_length() // _BIT_PAIRS_PER_BYTE, "a range")
        return form.kind(*arguments)

    def _spend_on_keys(self, keys: Iterable[Any]) -> None:
        """Keys with one hash are all compared with each other, and numbers can be chosen to have one."""
        comparisons = sum(number * (number - 1) for number in Counter(map(hash, keys)).values())
        self._allowance.spend(_KEY_COMPARISON * comparisons, "keys with equal hashes")

    def _array(self, tree: Tree) -> Array:
        name = exactly(str, tree["file"])
        if name not in self._arrays:
            self._arrays[name] = self._as_it_was(self._read(name, self._allowance), tree)
        elif any(kind in _COPYING_TYPES for kind in self._open_types):
            self._allowance.spend(self._arrays[name].nbytes, f"another copy of {name}")
        return self._arrays[name]

    def _as_it_was(self, array: Array, tree: Tree) -> Array:
        if "ml_dtype" in tree:
            import ml_dtypes

            array = array.view(getattr(ml_dtypes, tree["ml_dtype"]))
            expect(array.dtype.type.__module__ == "ml_dtypes", "one of ml_dtypes' types")
        if "strides" in tree and list(array.strides) != tree["strides"]:
            array = laid_out(array, exactly(list, tree["strides"]), self._allowance, self._exact)
        array.flags.writeable = tree["writeable"]
        return array

    def _array_of_items(self, tree: Tree) -> Array:
        items, is_text = exactly(list, tree["items"]), tree["dtype"] == "T"
        if is_text:  # numpy would turn anything else into text. Floats and objects stand for missing strings.
            expect(all(type(item) is not dict or item["type"] in ("float", "object") for item in items), "strings")
        array = np.empty(len(items), "T" if is_text else object)
        for index, item in enumerate(items):
            array[index] = self.decode(item)
        return np.asarray(array.reshape(tree["shape"]), order=tree["order"])

    def _numbers(self, tree: Tree) -> Any:
        array = array_with(1, self.decode(tree["array"]))
        expect(array.dtype.kind in "fib", "an array of numbers")
        per_item = _BOOL_IN_A_LIST if array.dtype == bool else _NUMBER_IN_A_LIST
        self._allowance.spend(array.size * per_item, "a list of numbers")
        return array.tolist()

    def _masked(self, tree: Tree) -> Any:
        data, mask = self.decode(tree["data"]), self.decode(tree["mask"])
        expect(isinstance(data, np.ndarray) and isinstance(mask, np.ndarray), "arrays as data and mask")
        fits = mask.shape == data.shape and mask.dtype == np.ma.make_mask_descr(data.dtype)
        expect(fits, "a mask that fits its data")
        if data.dtype.names:  # numpy reads all of a structured mask.
            self._allowance.spend(mask.nbytes, "a mask")
        return np.ma.MaskedArray(data, mask)

    def _from_library(self, tree: Tree) -> Any:
        key = json.dumps(tree)
        if '"file":' not in key or '"type": "items"' in key:
            return self._unpacked(tree)
        # All its data is in files, so an equal tree is the same value met again, and needs no second copy.
        if key not in self._library_values:
            self._library_values[key] = self._unpacked(tree)
        return self._library_values[key]

    def _unpacked(self, tree: Tree) -> Any:
        name = exactly(str, tree["library"])
        parts: Mapping[str, Any] = {key: self.decode(part) for key, part in exactly(dict, tree["parts"]).items()}
        if "host" in parts:
            is_array = type(parts["host"]) is np.ndarray or sparse_library_of(parts["host"])
            expect(is_array, "a dense or sparse array as the host value")
        try:
            library = library_named(name)
            cost = library.unpacking_cost(parts)
            if self._exact or (cheaper := library.cheaper_parts(parts)) is None:
                self._allowance.spend(cost, f"a value of {name}")
            elif not self._allowance.try_to_spend(cost):
                parts = cheaper
            return library.unpack(parts)
        except (ImportError, PerfguardError):  # The library or the device is missing here.
            if self._exact or "host" not in parts:
                raise
            return parts["host"]

    def _named_tuple(self, names: tuple[str, ...]) -> Callable[..., Any]:
        expect(all(type(name) is str for name in names), "text as the names of fields")
        if names not in self._named_tuples:
            cost = _NAMED_TUPLE_CLASS + _NAMED_TUPLE_FIELD * len(names) + len(names) ** 2
            self._allowance.spend(cost, "a named tuple")
            self._named_tuples[names] = namedtuple("Fields", names, rename=True)
        return self._named_tuples[names]

    def _container(self, tree: Tree) -> Any:
        items = [self.decode(item) for item in exactly(list, tree["items"])]
        names = [self.decode(name) for name in exactly(list, tree.get("names", []))]
        self._spend_on_keys(names)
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
            "namedtuple": lambda: self._named_tuple(tuple(names))(*items),
        }
        expect(tree["type"] in builders, f"a known type, not {tree['type']!r}")
        return builders[tree["type"]]()
