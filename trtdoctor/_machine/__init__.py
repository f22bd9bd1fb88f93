"""The installation: the driver, the GPUs, and the NVIDIA libraries on disk and as loaded."""
