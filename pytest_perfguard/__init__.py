"""Assert "same answer, and still this much faster", in pytest or without it.

PYTEST_DONT_REWRITE: pytest would otherwise warn when this package is imported before it starts.
"""

import sys

# `python -m pytest_perfguard` searches the current folder first, which may be a stranger's bundle. This file runs
# before __main__.py, so the folder has to go here, ahead of every import but that of the built-in sys.
if sys.argv[:1] == ["-m"] and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    _module = sys.orig_argv[-len(sys.argv)]
    if (_module.partition("m")[2] if _module.startswith("-") else _module) in (__name__, f"{__name__}.__main__"):
        del sys.path[0]

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import PerfguardError, PerfguardFailure, PerfguardWarning
from .redaction import remember_environment as _remember_environment
from .version import __version__

_remember_environment()

__all__ = [
    "Backend",
    "Diff",
    "Engine",
    "Perfguard",
    "PerfguardError",
    "PerfguardFailure",
    "PerfguardWarning",
    "Result",
    "__version__",
    "adapt",
    "batch_vs_loop",
    "calls_to",
    "case",
    "compare",
    "diff",
    "get_backend",
    "load_bundle",
    "recorded",
]

if TYPE_CHECKING:
    from .api.functions import batch_vs_loop, compare
    from .api.guard import Perfguard
    from .arrays.cases import case
    from .backends.base import Backend
    from .backends.engine import Engine
    from .backends.registry import get_backend
    from .backends.sides import adapt, recorded
    from .bundle.loading import load_bundle
    from .equivalence.api import diff
    from .inputs.captured import calls_to
    from .results import Diff, Result
else:
    # pytest imports this package in every run, so whatever needs numpy is loaded on first use.
    _LAZY = {
        "Backend": ".backends.base",
        "Diff": ".results",
        "Engine": ".backends.engine",
        "Perfguard": ".api.guard",
        "Result": ".results",
        "adapt": ".backends.sides",
        "batch_vs_loop": ".api.functions",
        "calls_to": ".inputs.captured",
        "case": ".arrays.cases",
        "compare": ".api.functions",
        "diff": ".equivalence.api",
        "get_backend": ".backends.registry",
        "load_bundle": ".bundle.loading",
        "recorded": ".backends.sides",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
