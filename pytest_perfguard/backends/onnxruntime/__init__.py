"""onnxruntime: its sessions, on the CPU and on CUDA."""
