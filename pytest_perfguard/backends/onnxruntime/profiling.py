"""Time by operator and peak memory, from onnxruntime's own profiler."""

import json
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime

from ...errors import PerfguardError
from ..onnx_model import OnnxModel
from ..runners import OperatorSeconds
from .calls import host_call
from .settings import SessionDescription, build_session, with_options

Event = dict[str, Any]


def _events(model: OnnxModel, description: SessionDescription, feed: dict[str, Any], runs: int) -> list[Event]:
    """Profile the runs in a new session, since profiling cannot be switched on later."""
    with tempfile.TemporaryDirectory(prefix="perfguard-") as folder:
        session = build_session(model, description, enable_profiling=True, profile_file_prefix=str(Path(folder, "run")))
        call = host_call(session, feed, [output.name for output in session.get_outputs()])
        for _ in range(runs):
            call.fn()
        events: list[Event] = json.loads(Path(session.end_profiling()).read_bytes())
    return events


def _is_kernel(event: Event) -> bool:
    return bool(event["cat"] == "Node" and event["name"].endswith("_kernel_time"))


def operator_seconds(
    model: OnnxModel, description: SessionDescription, feed: dict[str, Any], runs: int
) -> OperatorSeconds:
    """The session's first run is left out."""
    events = _events(model, description, feed, runs + 1)
    warm_from = sorted(event["ts"] for event in events if event["name"] == "model_run")[1]
    totals: OperatorSeconds = {}
    for event in filter(_is_kernel, events):
        if event["ts"] >= warm_from:
            seconds, calls = totals.get(name := event["args"]["op_name"], (0.0, 0))
            totals[name] = seconds + event["dur"] / 1e6, calls + 1
    return totals


def peak_bytes(model: OnnxModel, description: SessionDescription, feed: dict[str, Any]) -> int:
    """Read the arena's counters after each node. In a first run, tensors are still allocated one by one."""
    settings = with_options(description, enable_cpu_mem_arena=True, execution_mode="ORT_SEQUENTIAL")
    nodes = [event["args"] for event in _events(model, settings, feed, 1) if _is_kernel(event)]
    if not nodes:
        return 0
    if not (
        counts := [
            {key: int(value) for key, value in each.items() if key.startswith("mem_")}
            for each in nodes
            if "mem_bytes_requested_in_use" in each
        ]
    ):
        raise PerfguardError(
            f"max_memory_ratio cannot be checked: onnxruntime {onnxruntime.__version__} does not report its "
            "allocations. Upgrade it, or switch the limit off with max_memory_ratio=None."
        )
    first, peak = counts[0], 0
    weights = first["mem_bytes_requested_in_use"] - first["mem_requested_in_use_delta"]
    highest = first["mem_arena_held"] - first["mem_arena_held_delta"]  # Loading cannot have used more.
    for node in counts:
        # What a node frees again before it ends shows only as a new peak of the arena.
        scratch = node["mem_in_use_peak"] - node["mem_bytes_in_use"] if node["mem_in_use_peak"] > highest else 0
        highest = node["mem_in_use_peak"]
        peak = max(peak, node["mem_bytes_requested_in_use"] + scratch - weights)
    return peak
