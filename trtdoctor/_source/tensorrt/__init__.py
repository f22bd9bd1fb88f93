"""What calls into TensorRT do to the state of a walk, and the facts that they leave."""
