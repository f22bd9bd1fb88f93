"""Reads logs and pasted tickets."""
