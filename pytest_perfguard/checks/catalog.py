"""The checks by name."""

from collections.abc import Callable

from .batch_vs_loop import batch_vs_loop
from .case import Case, Outcome, Runtime
from .compare import compare
from .track import track

CHECKS: dict[str, Callable[[Case, Runtime], Outcome]] = {
    "compare": compare,
    "batch_vs_loop": batch_vs_loop,
    "track": track,
}
