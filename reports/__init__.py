"""The report formats. Each module has `render(result) -> str`."""
