"""Time by operator, from onnxruntime's own profiler."""

import json
import tempfile
from pathlib import Path
from typing import Any

from ..onnx.model import OnnxModel
from ..runners import OperatorSeconds
from .settings import SessionDescription, build_session


def operator_seconds(
    model: OnnxModel, description: SessionDescription, feed: dict[str, Any], runs: int
) -> OperatorSeconds:
    """In a session of its own, since profiling cannot be switched on later. Its first run is left out."""
    with tempfile.TemporaryDirectory(prefix="perfguard-") as folder:
        session = build_session(model, description, enable_profiling=True, profile_file_prefix=str(Path(folder, "run")))
        for _ in range(runs + 1):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    warm_from = sorted(event["ts"] for event in events if event["name"] == "model_run")[1]
    totals: OperatorSeconds = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time") and event["ts"] >= warm_from:
            seconds, calls = totals.get(name := event["args"]["op_name"], (0.0, 0))
            totals[name] = seconds + event["dur"] / 1e6, calls + 1
    return totals
