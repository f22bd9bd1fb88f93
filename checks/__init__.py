"""The built-in checks, one to a file. Each docstring is the check's explanation."""
