"""The search for a repair and its proof, in an onnxruntime process."""
