"""Keep what a check found: its row in the reports, and its JUnit properties."""

import sys
from pathlib import Path

import pytest

from ..api.finishing import Finished
from ..bundle.origin import Origin
from ..log import logger
from ..report.records import CheckRecord, Environment
from ..report.summary import name_suffix
from .markers import Plan, place_in_grid
from .summary import is_remote_worker

_REPORTED_LIBRARIES = ("torch", "jax", "jaxlib", "onnx", "onnxruntime", "cupy", "sklearn", "pandas")


def _environment(plan: Plan) -> Environment | None:
    if plan.settings.reports.keys().isdisjoint({"json", "html"}):
        return None
    from ..bundle.environment import describe_environment

    return describe_environment(name for name in _REPORTED_LIBRARIES if name in sys.modules)


def _add_properties(item: pytest.Item, record: CheckRecord) -> None:
    values = {name: record.get(name) for name in ("verdict", "backend", "limit", "max_abs", "found", "new", "bundle")}
    if timing := record["timing"]:
        low, high = timing["interval"] or (None, None)
        values.update(speedup=timing["speedup"], low=low, high=high, seconds=timing["seconds_per_call"][-1])
    prefix = f"perfguard.{record['position']}{'.against' if record['against'] else ''}"
    item.user_properties += [(f"{prefix}.{name}", value) for name, value in values.items() if value not in (None, "")]


def _pack_for_the_controller(plan: Plan, bundle: Path) -> None:
    from ..bundle.shipping import packed

    try:
        plan.packed_bundles[str(bundle)] = packed(bundle)
    except OSError:  # Trouble with a bundle must not hide the failure.
        logger.warning("%s stays on this worker", bundle, exc_info=True)


def record_check(item: pytest.Item, plan: Plan, check: str, finished: Finished, origin: Origin) -> None:
    conclusion, account = finished.conclusion, finished.account
    suffix = name_suffix(origin.position, origin.against)
    record: CheckRecord = {
        **place_in_grid(item),
        "name": item.nodeid.partition("::")[2] + suffix,
        "suffix": suffix,
        "check": check,
        "position": origin.position,
        "against": origin.against,
        "backend": plan.backend or next(reversed(conclusion.backends), None),
        "measured_only": not (conclusion.is_comparison or conclusion.limits),
        **account.record,
        "note": "; ".join(account.notes) or None,
        "bundle": str(finished.bundle) if finished.bundle else None,
        "expected_to_fail": False,  # pytest tells once the test has ended
        "group": None,
        "extra_info": {},
        "environment": _environment(plan),
    }
    if finished.bundle and is_remote_worker(item.config):
        _pack_for_the_controller(plan, finished.bundle)
    plan.records.append(record)
    _add_properties(item, record)
