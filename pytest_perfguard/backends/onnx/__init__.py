"""ONNX models, whichever engine runs them."""
