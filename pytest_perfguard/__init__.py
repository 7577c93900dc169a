"""Assert "same answer, and still this much faster", in pytest or without it."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import PerfguardError, PerfguardFailure, PerfguardWarning
from .version import __version__

__all__ = [
    "Backend",
    "Diff",
    "Perfguard",
    "PerfguardError",
    "PerfguardFailure",
    "PerfguardWarning",
    "Result",
    "__version__",
    "batch_vs_loop",
    "compare",
    "diff",
    "get_backend",
    "load_bundle",
]

if TYPE_CHECKING:
    from .api.functions import batch_vs_loop, compare
    from .api.guard import Perfguard
    from .backends.base import Backend
    from .backends.registry import get_backend
    from .bundle.reader import load_bundle
    from .equivalence.api import diff
    from .results import Diff, Result
else:
    # pytest imports this package in every run, so whatever needs numpy is loaded on first use.
    _LAZY = {
        "Backend": ".backends.base",
        "Diff": ".results",
        "Perfguard": ".api.guard",
        "Result": ".results",
        "batch_vs_loop": ".api.functions",
        "compare": ".api.functions",
        "diff": ".equivalence.api",
        "get_backend": ".backends.registry",
        "load_bundle": ".bundle.reader",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
