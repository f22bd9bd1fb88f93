"""Runs ONNX models under onnxruntime. Only `records` is imported outside the child process."""
