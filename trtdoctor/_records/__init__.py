"""Data, and pure functions of it. Nothing here reads a model or starts a process."""
