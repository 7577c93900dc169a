"""The checks by name."""

from collections.abc import Callable

from .batch_vs_loop import batch_vs_loop
from .case import Case, Outcome, Runtime
from .cold_start import cold_start
from .compare import compare
from .scaling import scaling
from .track import track
from .tune import tune

CHECKS: dict[str, Callable[[Case, Runtime], Outcome]] = {
    check.__name__: check for check in (compare, batch_vs_loop, scaling, cold_start, track, tune)
}
