"""Assert "same answer, and still this much faster" in pytest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import PerfguardError, PerfguardFailure, PerfguardWarning
from .version import __version__

if TYPE_CHECKING:
    from .backends.base import Backend
    from .bundle.reader import load_bundle
    from .equivalence.api import diff
    from .results import Diff, Result

__all__ = [
    "Backend",
    "Diff",
    "PerfguardError",
    "PerfguardFailure",
    "PerfguardWarning",
    "Result",
    "__version__",
    "diff",
    "load_bundle",
]

# pytest imports this package in every run, so whatever needs numpy is loaded on first use.
_LAZY = {
    "Backend": ".backends.base",
    "Diff": ".results",
    "Result": ".results",
    "diff": ".equivalence.api",
    "load_bundle": ".bundle.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
