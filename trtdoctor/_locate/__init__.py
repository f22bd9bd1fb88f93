"""Spends further builds on finding the node at which an engine goes wrong, or cannot be built."""
