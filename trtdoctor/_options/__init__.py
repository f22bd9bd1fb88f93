"""The settings of a run, from flags, configuration files and the API."""
