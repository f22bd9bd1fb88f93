"""One run: from inputs and checks to a verdict."""
