"""onnxruntime: its sessions, on the CPU and on CUDA."""

from ..telemetry import decline_telemetry

decline_telemetry("onnxruntime")  # The modules of this package import it.
