"""What a walk through a program knows: stand-in values, scopes and paths."""
