"""Values as a JSON tree with .npy files at its leaves. No pickle."""

import random
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from ..arrays.libraries import Array, Packed, library_of
from ..arrays.nested import Node, Outputs, check_depth, rebuild, refuse_endless, split
from ..arrays.overlaps import has_plain_memory
from ..errors import NotCapturedError
from ..redaction import Secrets
from .file_names import LONGEST_NAME, is_reserved_on_windows
from .forms import ARGUMENT_FORMS, TEXT_FORMS, class_name
from .hiding import EnvironmentCopy, refuse_secrets_in, replaced_in
from .manifest import Tree
from .staging import Fill

_LONGEST_INLINE_LIST = 64  # A longer list of numbers is stored as an array, which is smaller and quicker than JSON.
_BUILT_IN_CONTAINERS = (tuple, list, dict, OrderedDict, deque, SimpleNamespace, Outputs)
_EXACT_IN_JSON = 2**53  # Many readers of JSON keep numbers as float64.


def _nearest_built_in(container: Any, node: Node) -> str:
    if isinstance(container, Mapping):
        return "dict"
    if not isinstance(container, tuple | list | deque):
        return "SimpleNamespace"
    if node.names:
        return "namedtuple"
    return "tuple" if isinstance(container, tuple) else "list"


def _fields(value: object) -> Node | None:
    fields = None if callable(value) or isinstance(value, Enum | ModuleType) else getattr(value, "__dict__", None)
    return Node(list(fields.values()), list(fields)) if fields else None


def _parts_of_output(value: object) -> Node | None:
    return split(value) or (None if library_of(value) else _fields(value))


class Storage(Protocol):
    """Where the arrays go."""

    secrets: Secrets

    @property
    def files(self) -> Collection[str]: ...

    def write(self, name: str, size: int, fill: Fill) -> str:
        """Give the name by which it is read again."""


class Encoder:
    """``keep`` stores a class or an object as code and returns its key; without it, only data is stored.

    The arrays with the ids ``as_objects`` go to ``keep`` too, since a model that is kept must still hold them.
    """

    def __init__(
        self, storage: Storage, folder: str, keep: Callable[[Any], str] | None = None, as_objects: Collection[int] = ()
    ) -> None:
        self._storage, self._folder, self._keep, self._as_objects = storage, folder, keep, as_objects
        self._hide = storage.secrets.hide
        self._arrays: dict[int, tuple[Array, Tree]] = {}
        self.libraries: set[str] = set()
        self.paths: set[Path] = set()
        self.has_objects = False

    def encode(self, value: Any, path: str = "", depth: int = 0) -> Any:
        check_depth(depth)
        if not depth:
            refuse_endless(value, split if self._keep else _parts_of_output)
        value, kind = replaced_in(value, self._hide), type(value)

        def inner(child: Any, name: Any = "") -> Any:
            return self.encode(child, "-".join(filter(None, [path, str(name)])), depth + 1)

        if value is None or kind in (bool, str) or (kind is int and abs(value) < _EXACT_IN_JSON):
            return value
        if isinstance(value, Path):
            self.paths.add(value)
        if kind in (bytes, bytearray):
            refuse_secrets_in(value, self._storage.secrets)  # In hexadecimal, nothing would see it any more.
        for name, (text_kind, to_text, _) in TEXT_FORMS.items():
            if kind is text_kind:
                return {"type": name, "text": self._hide(to_text(value)) if name == "path" else to_text(value)}
        for name, (made_kind, to_arguments, _) in ARGUMENT_FORMS.items():
            if kind is made_kind:
                return {"type": name, "arguments": inner(to_arguments(value))}
        if isinstance(value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(value)
            return {"type": "masked", "data": inner(np.ma.getdata(value)), "mask": inner(mask, "mask")}
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": inner(np.asarray(value))}
        if kind in (np.matrix, np.recarray):
            return {"type": kind.__name__, "array": inner(np.asarray(value))}
        if kind in (np.ndarray, np.memmap) and not (value.dtype.hasobject and value.dtype.names):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, self._array(value, path, inner)
            return self._arrays[id(value)][1]
        if kind is np.random.Generator:
            return {"type": "generator", "state": inner(value.bit_generator.state)}
        if kind in (np.random.RandomState, random.Random):
            state = value.getstate() if kind is random.Random else value.get_state()
            return {"type": kind.__name__, "state": inner(state)}
        if id(value) in self._as_objects:
            return self._opaque(value, inner)
        if library := library_of(value):
            try:
                value = Packed(library, value)
            except NotCapturedError:
                return self._opaque(value, inner)
        if isinstance(value, Packed):
            library_name, parts = value.stored()
            self.libraries.add(library_name)
            packed = {name: inner(part, "" if name == "host" else name) for name, part in parts.items()}
            return {"type": "library", "library": library_name, "parts": packed}
        if kind is list and len(value) > _LONGEST_INLINE_LIST and set(map(type, value)) in ({float}, {int}, {bool}):
            array = np.array(value)
            if array.dtype.kind == {float: "f", int: "i", bool: "b"}[type(value[0])]:
                return {"type": "numbers", "array": inner(array)}
        if copy := EnvironmentCopy.of(value):
            return {"type": "environment", "parts": inner(list(copy))}
        node = Node(value) if kind is list else split(value)
        if node:
            return self._container(value, node, inner)
        return self._opaque(value, inner)

    def _array(self, array: Array, path: str, inner: Callable[..., Any]) -> Tree:
        if array.dtype.hasobject or array.dtype.kind == "T":
            items = [inner(item, index) for index, item in enumerate(array.reshape(-1).tolist())]
            is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
            dtype = "T" if array.dtype.kind == "T" else "O"
            return {
                "type": "items",
                "dtype": dtype,
                "shape": array.shape,
                "order": "F" if is_fortran else "C",
                "items": items,
            }
        tree: Tree = {"type": "array", "writeable": array.flags.writeable}
        if has_plain_memory(array):
            tree["strides"] = array.strides
        if array.dtype.type.__module__ == "ml_dtypes":  # A .npy file would forget the type.
            tree["ml_dtype"] = array.dtype.name
            array = array.view(f"u{array.itemsize}")
            self.libraries.add("ml_dtypes")
        stem = re.sub(r"[^a-z0-9_-]+", "_", self._hide(path).lower())[:LONGEST_NAME] or "value"
        name = f"{self._folder}/{stem}.npy"
        if name in self._storage.files or is_reserved_on_windows(stem):
            name = f"{self._folder}/{stem}+{len(self._storage.files)}.npy"
        tree["file"] = self._storage.write(name, array.nbytes, lambda file: np.save(file, array, allow_pickle=False))
        return tree

    def _container(self, value: Any, node: Node, inner: Callable[..., Any]) -> Tree:
        kind = type(value)
        if kind in _BUILT_IN_CONTAINERS:
            tree: Tree = {"type": kind.__name__}
        else:
            tree = {"type": _nearest_built_in(value, node), "class": class_name(kind)}
            if self._keep:
                # The container with its fields emptied: what is not a field, such as a default, survives.
                tree["shell"] = self._keep(rebuild(value, Node([None] * len(node.children), node.names)))
        if node.names is not None:
            tree["names"] = [inner(name) for name in node.names]
        if isinstance(value, deque):
            tree["maxlen"] = value.maxlen
        labels = node.names or range(len(node.children))
        tree["items"] = [inner(child, label) for child, label in zip(node.children, labels, strict=True)]
        return tree

    def _opaque(self, value: Any, inner: Callable[..., Any]) -> Tree:
        tree = {"type": "object", "class": class_name(type(value))}
        if self._keep:
            self.has_objects = True
            return {**tree, "key": self._keep(value)}
        if fields := _fields(value):
            return {**self._container(SimpleNamespace(), fields, inner), "class": tree["class"]}
        return tree
