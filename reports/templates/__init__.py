"""The HTML report's template and style sheet."""
