"""Refuse what the writer cannot have written, with an error that names the file."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from ..arrays.libraries import Array, expect
from ..errors import BundleError, PerfguardError
from ..log import logger
from ..wording import error_line

Kind = TypeVar("Kind")


@contextlib.contextmanager
def refusing(name: str, trouble: str = "cannot be read") -> Iterator[None]:
    try:
        yield
    except PerfguardError:
        raise
    except ImportError as error:
        raise BundleError(f"{name} needs {error.name or error}: pip install -r the bundle's requirements.txt") from None
    except Exception as error:
        logger.debug("%s %s", name, trouble, exc_info=True)
        raise BundleError(f"{name} {trouble} ({error_line(error)}).") from None


def exactly(kind: type[Kind], value: Any) -> Kind:
    """A stand-in will not do: a ``range`` in place of a list can be of any length."""
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def array_with(dimensions: int, value: Any) -> Array:
    array: Array = exactly(np.ndarray, value)
    expect(array.ndim == dimensions, f"an array of {dimensions} dimensions, not of shape {array.shape}")
    return array
