"""The data that a model is fed."""
