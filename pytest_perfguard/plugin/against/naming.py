"""Name a test in the same way in the user's run and in each helper."""

import inspect
from collections.abc import Callable
from pathlib import Path

import pytest

from ...revisions.places import Identity, label_of
from ..markers import place_in_grid


def identity_of(item: pytest.Item, root: str) -> Identity:
    """``root`` is the top of the tree that this process runs from."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    labels = " ".join(f"{name}={label_of(value)}" for name, value in parameters.items())
    id_, function = item.nodeid, place_in_grid(item)["function"]
    if not id_.endswith(item.name):  # pytest-xdist's loadgroup has added "@group".
        id_ = id_[: id_.rindex(item.name) + len(item.name)] if item.name in id_ else id_
        function = id_.removesuffix(item.name) + getattr(item, "originalname", item.name)
    # pytest escapes a path in an id.
    for spelling in (root, root.encode("unicode_escape").decode()):
        id_, labels = id_.replace(spelling, ""), labels.replace(spelling, "")
    return Identity(id_, function, labels)


def file_of(function: Callable[..., object] | None) -> Path | None:
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return Path(code.co_filename) if code else None
