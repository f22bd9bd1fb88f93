"""Walks the syntax tree with stand-in values."""
