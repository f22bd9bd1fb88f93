"""An ONNX file and its graph, with nothing run."""
