"""Naming, reading and writing files."""
