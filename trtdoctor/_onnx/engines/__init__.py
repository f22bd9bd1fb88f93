"""Judges what an engine computed, and finds where it goes wrong."""
