"""The CUDA driver, which only child processes load."""
