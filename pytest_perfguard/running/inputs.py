"""The arguments of one call."""

from collections.abc import Mapping
from typing import Any

Inputs = tuple[tuple[Any, ...], Mapping[str, Any]]  # by position, and by keyword


def by_name(inputs: Inputs) -> dict[str, object]:
    """As a bundle stores them."""
    args, kwargs = inputs
    return {"args": args, "kwargs": dict(kwargs)}
