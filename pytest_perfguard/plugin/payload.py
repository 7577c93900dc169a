"""What travels on a test's report, also from a pytest-xdist worker to the controller."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from ..report.records import CheckRecord, SkipRecord

_ATTRIBUTE = "perfguard"
UNGATED_BENCHMARK = "perfguard_ungated_benchmark"  # an attribute of such a test's reports


class Payload(NamedTuple):
    records: list[CheckRecord]
    skip: SkipRecord | None
    packed_bundles: dict[str, str]


def attach(report: pytest.TestReport, payload: Payload) -> None:
    vars(report)[_ATTRIBUTE] = json.dumps(payload)  # one string, since pytest-xdist sends only the plainest types


def detach(report: pytest.TestReport) -> Payload | None:
    text = vars(report).pop(_ATTRIBUTE, None)
    return Payload(*json.loads(text)) if text else None
