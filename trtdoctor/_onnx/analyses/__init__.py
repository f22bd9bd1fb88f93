"""What runs of a model show about it."""
