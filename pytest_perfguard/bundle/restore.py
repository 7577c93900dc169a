"""Turn a bundle back into a case."""

import functools
import io
import os
import pickle
import platform
import posixpath
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..arrays.cases import Case, Several, from_names
from ..arrays.nested import refuse_endless, split
from ..arrays.randomness import RandomState, set_random_state
from ..backends import registry
from ..backends.base import parts_of
from ..backends.onnx_model import OnnxModel
from ..backends.sides import adapt
from ..checks.check import Assertion
from ..errors import BundleError, PerfguardWarning
from ..inputs.given import given_in
from ..options import HOOKS, Options, checked_value
from ..report.bundle_text import unset_secrets_text
from .code_objects import code_at
from .decoding import Lookup
from .file_names import MANIFEST, PICKLE, is_inside
from .forms import class_name
from .generators import generator_from
from .hiding import EnvironmentCopy, replaced_in
from .manifest import CallableEntry, CodeEntry, Tree, needs_trust
from .our_objects import PACKAGE, import_stored_module, our_object, was_in_0_2_0
from .reader import Bundle
from .recordings.playback import Playback, Wording
from .refusals import refusing


def _model(bundle: Bundle, entry: CallableEntry) -> Any:
    name = entry["onnx"]
    with refusing(name):
        model = OnnxModel.read(bundle.file(name))
        for location in model.external_files():
            if not is_inside(location):
                raise BundleError(f"{name} keeps weights in {location!r}, which points outside the bundle.")
            bundle.file(posixpath.normpath(posixpath.join(posixpath.dirname(name), location)))
        if "session" in entry:
            from ..backends.onnxruntime.settings import build_session

            return build_session(model, entry["session"])
    return registry.get_backend(entry["backend"]).load(model, outputs=entry["outputs"]) if "backend" in entry else model


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, bundle: Bundle) -> None:
        super().__init__(file)
        self._bundle, self._reveal = bundle, bundle.secrets(trusted=True).reveal
        self._models: dict[str, Any] = {}
        self._scopes: dict[int, dict[str, Any]] = {}  # The key is the id of the stored globals.

    def _function(self, make: Callable[..., object], code: CodeType, scope: dict[str, Any], *rest: object) -> object:
        """torch.compile imports a function's module to read its globals, so one that is not here gets a stand-in."""
        name = scope.get("__name__")
        if id(scope) not in self._scopes and isinstance(name, str) and (name == "__main__" or name not in sys.modules):
            module = ModuleType(f"{name.replace('.', '_')}_{uuid.uuid4().hex[:8]}")
            vars(module).update(scope, __name__=module.__name__)
            sys.modules[module.__name__], self._scopes[id(scope)] = module, vars(module)
        return make(code, self._scopes.get(id(scope), scope), *rest)

    def find_class(self, module: str, name: str) -> Any:
        if was_in_0_2_0(module, name):
            first, *attributes = name.split(".")
            return functools.reduce(getattr, attributes, our_object(first))
        if (module.partition(".")[0], name) == ("cloudpickle", "subimport"):
            return import_stored_module
        if module.partition(".")[0] == "pathlib" and name in ("PosixPath", "WindowsPath"):
            return Path  # Each system can make only its own kind.
        if (module.partition(".")[0], name) == ("cloudpickle", "_make_function"):
            return functools.partial(self._function, super().find_class(module, name))
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case ("code", name, address):
                path = self._bundle.file(name)
                return code_at(self._reveal(path.read_bytes()), str(path), address)
            case ("tensor", name, is_read_only):
                data = self._bundle.file(name).read_bytes()
                return data if is_read_only else bytearray(data)
            case ("hidden", value):
                return replaced_in(value, self._reveal)
            case ("environment", *parts):
                return EnvironmentCopy(*parts).restored()
            case ("ours", name):
                return our_object(name)
            case ("package",):
                return import_module(PACKAGE)
            case ("backend", name):
                return registry.get_backend(name)
            case ("loaded", backend, model, outputs):
                return backend.load(**{backend.name: model}, outputs=outputs)
            case ("loaded", backend, model, outputs, dynamic, traced_on, providers, session_options):
                options = {"dynamic": dynamic, "providers": providers, "session_options": session_options}
                loaded = backend.load(**{backend.name: model}, outputs=outputs, **options)
                parts_of(loaded).runner.traced_on = traced_on and Case(*traced_on)
                return loaded
            case ("adapted", side, before, after):
                return adapt(side, before, after)
            case ("model", entry):
                if entry["onnx"] not in self._models:
                    self._models[entry["onnx"]] = _model(self._bundle, entry)
                return self._models[entry["onnx"]]
            case ("nothing",):
                return None
        raise BundleError(f"{PICKLE} holds something that this release does not know. Run the bundle's own repro.py.")


def _objects(bundle: Bundle, code: CodeEntry) -> dict[str, Any]:
    recorded, running = code["python"], ".".join(platform.python_version_tuple()[:2])
    if recorded not in (None, running):
        raise BundleError(
            f"part of the code is stored compiled, so it needs Python {recorded}; this is {running}. "
            "`perfguard show` and load_bundle() work on any version."
        )
    with refusing(PICKLE), bundle.file(PICKLE).open("rb") as file:
        objects: dict[str, Any] = _Unpickler(file, bundle).load()
    return objects


def _saved_inputs(bundle: Bundle, trusted: bool, lookup: Lookup) -> Case:
    reveal = bundle.secrets(trusted).reveal if trusted else None
    inputs = bundle.read("inputs", bundle.allowance(trusted), lookup, exact=True, reveal=reveal)
    if inputs is None:
        raise BundleError("the bundle's inputs were not captured; `perfguard show` says why.")
    with refusing("inputs/tree.json"):
        case = from_names(inputs)
        for given in given_in(case) if isinstance(case, Several) else ():
            if given.start and given.start.random:  # numpy itself would read at any position that it is given.
                generator_from("RandomState", given.start.random.by_library["numpy"])
        return case


def restore_random_state(bundle: Bundle, trusted: bool) -> None:
    """A bundle holds one only if a side drew from it."""
    if state := bundle.read("random", bundle.allowance(trusted)):
        with refusing("random/tree.json"):
            generator_from("RandomState", state["numpy"])  # numpy itself would read at any position that it is given.
            set_random_state(RandomState(state))


def recording_in(bundle: Bundle, trusted: bool) -> Playback | None:
    """Give the recorded answers to the bundle's own cases, if its reference was a recording."""
    if not (name := (bundle.manifest["callables"].get("reference") or {}).get("recording")):
        return None
    words = Wording("in the bundle", "Rerun the bundle's test, which writes a new one.")
    return Playback.verified(io.BytesIO(bundle.file(name).read_bytes()), words, os.environ if trusted else {})


def restore_assertion(bundle: Bundle, trusted: bool) -> Assertion:
    """Runs the bundle's code, if it needs any; the caller has made sure that this is allowed."""
    manifest = bundle.manifest
    objects = _objects(bundle, manifest["code"]) if trusted and needs_trust(manifest) and manifest["code"] else {}
    callables = {
        name: objects[entry["key"]] if "key" in entry else _model(bundle, entry)
        for name, entry in manifest["callables"].items()
        if entry and "recording" not in entry
    }
    if recording := recording_in(bundle, trusted):
        callables |= {"reference": recording, "truth": recording if recording.original.is_truth_given else None}
    inputs = _saved_inputs(
        bundle, trusted, lambda tree: objects.get(tree["key"] if "key" in tree else tree.get("shell", ""))
    )
    stored: dict[str, Any] = {**manifest["options"]}
    stored["per_output"] = dict(stored.get("per_output", ()))  # as pairs, since JSON has no numbers for keys
    options = {name: checked_value(name, value, f"in {MANIFEST}") for name, value in stored.items()}
    hooks = {name: callables.pop(name) for name in HOOKS if name in callables}
    merged = Options(**options, **hooks)
    return Assertion(manifest["check"], callables, (), merged, manifest["parameters"]).with_case(inputs)


def _everything_in(value: Any) -> Iterator[Any]:
    yield value
    for child in node.children if (node := split(value)) else ():
        yield from _everything_in(child)


def lookup_in(today: Case) -> Lookup:
    """Takes classes, and objects that are not data, from ``today``'s inputs, so that no saved code runs."""
    refuse_endless(today)
    by_class: dict[str, deque[Any]] = {}
    for value in _everything_in(today):
        by_class.setdefault(class_name(type(value)), deque()).append(value)

    def lookup(tree: Tree) -> Any:
        found = by_class.get(tree["class"])
        if not found:
            return None
        return found.popleft() if tree["type"] == "object" else found[0]

    return lookup


def inputs_like(bundle: Bundle, today: Assertion) -> Case:
    if unset := bundle.secrets(trusted=True).unset:
        warnings.warn(unset_secrets_text(unset), PerfguardWarning, stacklevel=1)
    # No limit: there is no --trust to lift it, and the test will do as it likes with these inputs.
    if today.cases is None:
        return _saved_inputs(bundle, trusted=True, lookup=lookup_in(today.case))
    stored = bundle.read("inputs", bundle.allowance(trusted=True)) or {}
    return _saved_inputs(bundle, trusted=True, lookup=lookup_in(today.cases.as_one(1 + len(stored.get("more", ())))))
