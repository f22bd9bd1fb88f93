"""The onnxruntime process. All but `client.py` runs in that child."""
