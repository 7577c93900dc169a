"""The checks by name."""

from .batch_vs_loop import BATCH_VS_LOOP
from .benchmark import BENCHMARK
from .cold_start import COLD_START
from .compare import COMPARE
from .scaling import SCALING
from .track import TRACK
from .tune import TUNE

CHECKS = {check.name: check for check in (COMPARE, BATCH_VS_LOOP, SCALING, COLD_START, TUNE, TRACK, BENCHMARK)}
