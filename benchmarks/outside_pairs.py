"""Pairs of implementations that others wrote, taken from the installed libraries at run time.

A pair's sample follows from its name and the seed, and never from its result.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

Side = Callable[..., Any]

# These are imported on demand, since torch's database alone takes ten seconds.
_MAKERS = {
    "opinfo": ("outside_torch", "opinfo_pairs"),
    "refs": ("outside_torch", "ref_pairs"),
    "decomp": ("outside_torch", "decomposition_pairs"),
    "jax": ("outside_twins", "jax_pairs"),
    "scipy": ("outside_twins", "scipy_pairs"),
    "sklearn": ("outside_sklearn", "sklearn_pairs"),
}


@dataclass(frozen=True)
class Pair:
    source: str
    name: str
    reference: Side
    candidate: Side
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    grad: bool = False

    @property
    def id(self) -> str:
        return f"{self.source}/{self.name}"


def seed_for(name: str, seed: int) -> int:
    """Each name has its own stream, so that a pair's sample does not depend on which others run."""
    return zlib.crc32(f"{name} {seed}".encode())


def pairs(seed: int, only: list[str]) -> Iterator[Pair]:
    """The pairs whose id holds one of the substrings, or all of them if none is given."""
    for source, (module, maker) in _MAKERS.items():
        # An id has one slash, so a substring with a slash tells which sources need not be built.
        endings = [source + kind for kind in ("", "-grad", "-bfloat16")]
        wanted = [each for each in only if "/" not in each or any(e.endswith(each.split("/")[0]) for e in endings)]
        if wanted or not only:
            found = getattr(import_module(module), maker)(seed)
            yield from (pair for pair in found if not only or any(each in pair.id for each in wanted))
