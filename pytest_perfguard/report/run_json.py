"""A run as JSON. docs/ci.md describes the format."""

import json

from .summary import RunRecords

FORMAT = 1


def run_as_json(run: RunRecords) -> str:
    checks: list[dict[str, object]] = [dict(record) for record in run.records]
    environment = checks[0]["environment"] if checks else None
    for check in checks:
        if check["environment"] == environment:
            del check["environment"]
    report = {
        "format": FORMAT,
        "exit_status": run.exit_status,
        "timing_off_by": run.timing_off_by,
        "required_but_never_ran": run.never_ran,
        "against": run.gate.against if run.gate else None,
        "gated": run.gated,
        "environment": environment,
        "skipped": run.skips,
        "checks": checks,
    }
    return json.dumps(report, allow_nan=False) + "\n"
