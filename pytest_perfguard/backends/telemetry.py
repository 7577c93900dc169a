"""Keep a runtime that we import from sending usage data, which some do by default."""

import contextlib
import os
import sys
from pathlib import Path

_OPT_OUTS = {"openvino": "OPENVINO_TELEMETRY_OPTOUT", "onnxruntime": "ORT_DISABLE_TELEMETRY"}


def _has_opted_in_to_openvino() -> bool:
    """OpenVINO's ``opt_in_out`` command records the choice in a file, and the variable would override it."""
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # There is no such file, or no home.
        is_windows = sys.platform == "win32"
        folder = Path(os.environ["LOCALAPPDATA"], "Intel Corporation") if is_windows else Path.home() / "intel"
        return (folder / "openvino_telemetry").read_bytes().strip() == b"1"
    return False


def decline_telemetry(*libraries: str) -> None:
    """Call this before importing the libraries, by default all. The variables stay set, as they are read later."""
    for library in libraries or _OPT_OUTS:
        is_ours_to_import = library in _OPT_OUTS and library not in sys.modules
        if is_ours_to_import and not (library == "openvino" and _has_opted_in_to_openvino()):
            os.environ.setdefault(_OPT_OUTS[library], "1")
