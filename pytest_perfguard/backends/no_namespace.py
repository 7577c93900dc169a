"""The ``xp`` of a backend that runs only models."""

from typing import Any

from ..errors import UnsupportedModelError
from .base import Backend


class NoNamespace:
    """False, and on any use an error that lets a test under the default backends skip."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._backend.name
        raise UnsupportedModelError(name, f"{name} has no array namespace (xp). Leave it out of backends=[...].")


_NoNamespace = NoNamespace  # the name under which older bundles store it
