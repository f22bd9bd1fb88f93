"""Child processes, in which native code can crash or hang without harm."""
