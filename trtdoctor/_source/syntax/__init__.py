"""Python and C++ to one syntax tree."""
