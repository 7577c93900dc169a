"""An outcome as strict JSON values: the form that crosses processes and is stored."""

import math

from ..checks.case import Outcome
from .summary import Record


def _number(value: float | None) -> float | str | None:
    """JSON has no infinity, so it is written as "inf", which float() reads."""
    return value if value is None or isinstance(value, int) or math.isfinite(value) else str(value)


def record_of(outcome: Outcome) -> Record:
    record: Record = {
        "verdict": outcome.verdict,
        "kind": outcome.kind,
        "message": outcome.message,
        "warnings": outcome.warnings,
        "sides": outcome.labels,
        "backends": outcome.backends,
        "limit": outcome.limit,
        "max_abs": None if outcome.diff is None else _number(outcome.diff.max_abs),
        "error": type(outcome.error).__name__ if outcome.error else None,
        "new": outcome.new,
        "found": outcome.found,
        "memory": outcome.memory,
        "exponent": outcome.exponent and [_number(each) for each in outcome.exponent],
        "by_size": outcome.by_size,
        "compiles": outcome.compiles,
        "cold_pass": outcome.cold_pass,
        "ranking": outcome.ranking,
        "timing": None,
    }
    if timing := outcome.timing:
        record["timing"] = {
            "speedup": timing.ratio if outcome.is_comparison else None,
            "interval": [_number(end) for end in timing.interval] if outcome.is_comparison else None,
            "required": timing.limit,
            "seconds_per_call": list(timing.seconds),
            "calls_per_block": list(timing.calls),
            "pairs": [list(pair) for pair in timing.pairs],
            "elapsed": timing.elapsed,
        }
    return record
