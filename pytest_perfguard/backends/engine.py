"""The public protocol for a runtime of ONNX models."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any


class Engine(ABC):
    """One ONNX model in a runtime, ready to run.

    To add a runtime, subclass this and name the class in the entry-point group ``pytest_perfguard.backends``. That
    makes a backend which takes ONNX models, and whatever can be exported to them.
    """

    @classmethod
    def unavailable(cls) -> str | None:
        """Why the runtime cannot run here, or ``None`` if it can."""
        return None

    @abstractmethod
    def __init__(self, model: bytes | str, threads: int | None, options: Mapping[str, Any]) -> None:
        """Load and compile the model. This is never timed.

        Args:
            model: The model with its weights. If those take 2 GB or more, the path of its file.
            threads: The most threads to use, or ``None`` for the runtime's default.
            options: The dict that was given to ``load`` as ``session_options``.
        """

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """All outputs in the model's order, once they are complete. This is what is timed.

        Args:
            inputs: Contiguous numpy arrays by name, with the dtypes and shapes that the model declares.
        """

    def close(self) -> None:  # noqa: B027 (many have nothing to release)
        """Release what it holds. This is called once, when it is no longer needed or else when Python exits."""
