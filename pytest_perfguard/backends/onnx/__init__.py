"""ONNX models, whichever executor runs them."""
