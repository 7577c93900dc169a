"""The objects of this package that a user's callable can hold, under names that outlast our layout."""

import types
from importlib import import_module
from typing import NamedTuple

PACKAGE = __name__.partition(".")[0]


class Home(NamedTuple):
    module: str
    module_in_0_2_0: str  # That release's pickles name this module.


# Each name is stored in bundles, and so has to stay. Not all are exported: some come back from what is.
_HOMES = {
    "Backend": Home("backends.base", "backends.base"),
    "BundleData": Home("bundle.loading", "bundle.reader"),
    "BundleError": Home("errors", "errors"),
    "Diff": Home("results", "results"),
    "Loaded": Home("backends.base", "backends.base"),
    "NestingError": Home("errors", "errors"),
    "NotLoaded": Home("bundle.decoding", "bundle.decoding"),
    "OutputDiff": Home("results", "results"),
    "Outputs": Home("arrays.nested", "values"),
    "Result": Home("results", "results"),
    "UnsupportedModelError": Home("errors", "errors"),
    "NoNamespace": Home("backends.base", ""),
    "_NoNamespace": Home("backends.base", "backends.onnxruntime_backend"),
    "diff": Home("equivalence.api", "equivalence.api"),
    "load_bundle": Home("bundle.loading", "bundle.reader"),
}


def is_our_module(name: object) -> bool:
    return isinstance(name, str) and name.partition(".")[0] == PACKAGE


def our_object(name: str) -> object:
    """The object with an exported name, or with a name from ``_HOMES``."""
    module = f"{PACKAGE}.{_HOMES[name].module}" if name in _HOMES else PACKAGE
    return getattr(import_module(module), name)


def lasting_name(value: type | types.FunctionType) -> str | None:
    name = value.__qualname__
    is_known = is_our_module(value.__module__) and (name in _HOMES or name in import_module(PACKAGE).__all__)
    return name if is_known and our_object(name) is value else None


def was_in_0_2_0(module: str, name: str) -> bool:
    """``name`` may be that of a method, such as ``Backend.load``."""
    home = _HOMES.get(name.partition(".")[0])
    return home is not None and module == f"{PACKAGE}.{home.module_in_0_2_0}"


def import_stored_module(name: str) -> types.ModuleType:
    """For ``a.values()`` beside ``pytest_perfguard.diff``, cloudpickle also stored our module named ``values``."""
    return import_module(PACKAGE if is_our_module(name) else name)
