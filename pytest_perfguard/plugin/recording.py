"""Keep what a check found: its row in the reports, and its JUnit properties."""

import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

from ..api.examples import in_example
from ..backends.onnx.exports import take_export_seconds
from ..bundle.file_names import Origin
from ..log import logger
from ..report.account import Account
from ..report.records import CheckRecord, Environment, json_number
from ..report.summary import name_suffix
from .markers import Plan, place_in_grid
from .summary import is_remote_worker

_REPORTED_LIBRARIES = ("torch", "jax", "jaxlib", "onnx", "onnxruntime", "cupy", "sklearn", "pandas")
_LONGEST_PARAM = 100


def environment_for_reports(plan: Plan) -> Environment | None:
    if plan.settings.reports.keys().isdisjoint({"json", "html"}):
        return None
    from ..bundle.environment import describe_environment

    return describe_environment(name for name in _REPORTED_LIBRARIES if name in sys.modules)


def _params(item: pytest.Item) -> dict[str, object]:
    """As JSON values. What is not plain gets its position among the test's cases, as in pytest's own ids."""

    def plain(name: str, value: object) -> object:
        if type(value) in (bool, int, type(None)) or (isinstance(value, str) and len(value) <= _LONGEST_PARAM):
            return str(value) if isinstance(value, str) else value
        if isinstance(value, float | np.integer | np.floating):
            return json_number(int(value) if isinstance(value, np.integer) else float(value))
        return value.__name__ if inspect.isroutine(value) or inspect.isclass(value) else f"{name}{indices[name]}"

    callspec = getattr(item, "callspec", None)
    params, indices = (callspec.params, callspec.indices) if callspec else ({}, {})
    return {name: plain(name, value) for name, value in params.items()}


def _add_properties(item: pytest.Item, record: CheckRecord) -> None:
    values = {name: record.get(name) for name in ("verdict", "backend", "limit", "max_abs", "found", "new", "bundle")}
    if timing := record["timing"]:
        low, high = timing["interval"] or (None, None)
        values.update(speedup=timing["speedup"], low=low, high=high, seconds=timing["seconds_per_call"][-1])
    prefix = f"perfguard.{record['position']}{'.against' if record['against'] else ''}"
    if record["examples"]:
        item.user_properties[:] = [each for each in item.user_properties if each[0].rpartition(".")[0] != prefix]
    item.user_properties += [(f"{prefix}.{name}", value) for name, value in values.items() if value not in (None, "")]


def _pack_for_the_controller(plan: Plan, bundle: Path) -> None:
    from ..bundle.shipping import packed

    try:
        plan.packed_bundles[str(bundle)] = packed(bundle)
    except OSError:  # Trouble with a bundle must not hide the failure.
        logger.warning("%s stays on this worker", bundle, exc_info=True)


def _replace_earlier_example(plan: Plan, record: CheckRecord) -> None:
    """The last one stands for all. If the test fails, that is the smallest failing one."""
    for earlier in [each for each in plan.records if each["examples"] and each["name"] == record["name"]]:
        plan.records.remove(earlier)
        record["examples"] += earlier["examples"]
        record["export_seconds"] += earlier["export_seconds"]


def record_check(item: pytest.Item, plan: Plan, check: str, account: Account, origin: Origin) -> None:
    conclusion = account.conclusion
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
        "bundle": str(account.bundle) if account.bundle else None,
        "expected_to_fail": False,  # pytest tells once the test has ended
        "export_seconds": take_export_seconds(),
        "examples": int(in_example()),
        "group": None,
        "extra_info": {},
        "params": _params(item),
        "environment": environment_for_reports(plan),
    }
    if account.bundle and is_remote_worker(item.config):
        _pack_for_the_controller(plan, account.bundle)
    if in_example():
        _replace_earlier_example(plan, record)
    plan.records.append(record)
    _add_properties(item, record)
