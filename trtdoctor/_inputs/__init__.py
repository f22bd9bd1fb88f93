"""Finds the files to check, and tells what each one is."""
