"""The TensorRT process: parser, builder, caches and execution."""
