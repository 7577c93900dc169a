"""Keep what a check found: its bundle, its row in the reports, and its JUnit properties."""

import sys
from pathlib import Path

import pytest

from ..bundle.origin import Origin
from ..checks.case import Case, Outcome
from ..report.record import record_of
from ..report.summary import Record
from ..results import labelled
from ..wording import error_line
from .markers import Plan, place_in_grid
from .settings import REPLAY
from .summary import is_remote_worker

_REPORTED_LIBRARIES = ("torch", "jax", "jaxlib", "onnx", "onnxruntime", "cupy", "sklearn", "pandas")


def _store(item: pytest.Item, plan: Plan, case: Case, outcome: Outcome, origin: Origin, record: Record) -> list[str]:
    from ..bundle.shipping import packed
    from ..bundle.writer import write_bundle

    try:
        written = write_bundle(
            outcome.replay_as or case, outcome, origin, plan.settings.directory, plan.settings.max_bundle_size
        )
        record["bundle"] = str(written.path)
        if is_remote_worker(item.config):
            record["packed_bundle"] = packed(written.path)
    except Exception as error:  # Trouble with a bundle must not hide the failure.
        return [labelled("bundle", f"not written ({error_line(error)}); --perfguard-dir moves it")]
    return written.notes(item.config.invocation_params.dir)


def _add_properties(item: pytest.Item, record: Record) -> None:
    values = {name: record[name] for name in ("verdict", "backend", "limit", "max_abs", "found", "new", "bundle")}
    if timing := record["timing"]:
        low, high = timing["interval"] or (None, None)
        values.update(speedup=timing["speedup"], low=low, high=high, seconds=timing["seconds_per_call"][-1])
    prefix = f"perfguard.{record['position']}{'.against' if record['against'] else ''}"
    item.user_properties += [(f"{prefix}.{name}", value) for name, value in values.items() if value not in (None, "")]


def record_check(
    item: pytest.Item, plan: Plan, case: Case, outcome: Outcome, origin: Origin, note: str | None
) -> tuple[Path | None, list[str]]:
    """The bundle, and the lines about it for the failure message."""
    suffix = (f" #{origin.position}" if origin.position > 1 else "") + (
        f" vs {origin.against}" if origin.against else ""
    )
    record = {
        **place_in_grid(item),
        "name": item.nodeid.partition("::")[2] + suffix,
        "suffix": suffix,
        "check": case.check,
        "position": origin.position,
        "against": origin.against,
        "backend": plan.backend or next(reversed(outcome.backends), None),
        "measured_only": not (outcome.is_comparison or outcome.limit),
        **record_of(outcome),
        "note": note,
        "bundle": None,
    }
    lines = []
    # A replay leaves the bundle that it reads as it is.
    if outcome.failed and not item.config.pluginmanager.has_plugin(REPLAY):
        lines = _store(item, plan, case, outcome, origin, record)
    if plan.settings.reports.keys() - {"markdown"}:
        from ..bundle.environment import describe_environment

        record["environment"] = describe_environment(name for name in _REPORTED_LIBRARIES if name in sys.modules)
    plan.records.append(record)
    _add_properties(item, record)
    return Path(record["bundle"]) if record["bundle"] else None, lines
