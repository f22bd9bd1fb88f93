"""Runs a model, whole or one node at a time."""
