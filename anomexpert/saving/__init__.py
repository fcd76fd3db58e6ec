"""Checkpoints, exports and ONNX."""
