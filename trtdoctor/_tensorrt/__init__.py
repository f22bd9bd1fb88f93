"""TensorRT and TensorRT-RTX behind one adapter. `records` and `plan` need neither of them."""
