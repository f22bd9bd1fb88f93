"""Reads Python and C++ without running it.

Both languages become one syntax tree, which is walked with stand-in values. What the program does
to TensorRT's objects on the way is recorded as facts, and the checks judge those.
"""
