"""Bring inputs into a helper, and outputs out of it."""

import contextlib
import io
import json
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

import cloudpickle

from ..arrays.cases import Case, by_name, from_names
from ..arrays.nested import map_leaves
from ..arrays.parts import held_arrays
from ..arrays.runs import OutputMemory, Run
from ..bundle.array_files import arrays_in
from ..bundle.decoding import Decoder
from ..bundle.encoding import Encoder
from ..bundle.restore import lookup_in
from ..bundle.staging import Staging
from ..equivalence.align import Unreadable
from ..log import logger
from ..redaction import Replacer
from ..wording import error_line
from .messages import SentInputs

_PROTOCOL = 4


@contextlib.contextmanager
def sent_inputs(case: Case, folder: Path) -> Iterator[SentInputs]:
    with Staging(folder, sys.maxsize) as staging:
        tree = Encoder(staging, "inputs", keep=lambda _: "", as_objects=held_arrays(case)).encode(by_name(case))
        yield SentInputs(str(staging.root), json.dumps(tree))


def received_inputs(sent: SentInputs, own: Case) -> Case:
    """Classes, and objects that are not data, are taken from the helper's ``own`` inputs."""
    decoder = Decoder(arrays_in(Path(sent.folder).joinpath), lookup_in(own), exact=True, reveal=Replacer({}))
    return from_names(decoder.decode(json.loads(sent.tree)))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or isinstance(value, type | FunctionType):  # pickle stores these by name.
            return reduced
        try:
            reduce = self.dispatch_table.get(type(value))
            return reduce(value) if reduce else value.__reduce_ex__(_PROTOCOL)
        except Exception:
            logger.debug("a part of the output cannot be sent", exc_info=True)
            return Unreadable, (f"a {type(value).__name__} cannot leave its process",)


def with_paths_in(checkout: str, tree: str, output: Any) -> Any:
    """A path that the old code makes from ``__file__`` names its temporary tree."""

    def moved(leaf: object) -> object:
        if type(leaf) is list and leaf and type(leaf[0]) is str:
            return list(map(moved, leaf))
        if (type(leaf) is str or isinstance(leaf, PurePath)) and tree in str(leaf):
            return type(leaf)(str(leaf).replace(tree, checkout))
        return leaf

    return map_leaves(moved, output) if tree not in ("", checkout) else output


def packed_output(value: object) -> bytes:
    try:
        _Pickler(file := io.BytesIO(), _PROTOCOL).dump(value)
        return file.getvalue()
    except Exception as error:
        logger.debug("the output cannot be sent", exc_info=True)
        return pickle.dumps(Unreadable(error_line(error)), _PROTOCOL)


def _in_place_of(module: str, name: str) -> type:
    """A class that today's code lacks. An instance that consists of fields or items can still be compared by them."""
    why = f"today's code has no {module}.{name}"

    class Uncallable(type):
        def __call__(cls, *_: object) -> Unreadable:
            return Unreadable(why)

    def make(kind: type, *items: object) -> object:
        return object.__new__(kind) if not items else items[0] if len(items) == 1 else items

    def set_fields(self: object, state: object) -> None:
        parts = state if isinstance(state, tuple) else (state,)  # Slots come as a second dict.
        if all(isinstance(part, dict | None) for part in parts):
            vars(self).update(item for part in parts for item in (part or {}).items())
        else:
            vars(self)["state"] = Unreadable(why)

    return Uncallable(name, (), {"__new__": make, "__setstate__": set_fields})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):  # It may have moved within its package.
            package = (each for key, each in list(sys.modules.items()) if key.split(".")[0] == module.split(".")[0])
            moved = (getattr(each, "__dict__", {}).get(name) for each in package)
            return next(filter(callable, moved), None) or _in_place_of(module, name)


def unpacked_output(data: bytes) -> object:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:
        logger.debug("a helper's output cannot be read", exc_info=True)
        return Unreadable(error_line(error))


PackedRun = tuple[bytes, bytes, bytes]


def packed_run(run: Run) -> PackedRun:
    """The output and the changes go apart, so that one that cannot be read does not take the other with it."""
    rest = run._replace(output=None, changes={}, memory=OutputMemory())
    return packed_output(run.output), packed_output(run.changes), pickle.dumps(rest, _PROTOCOL)


def unpacked_run(packed: PackedRun) -> Run:
    output, changes, rest = map(unpacked_output, packed)
    assert isinstance(rest, Run)
    if isinstance(changes, dict):
        return rest._replace(output=output, changes=changes)
    return rest._replace(output=output, unwatched=rest.changed, buffers=frozenset())
