"""Checked schedule steps, one family to a file. Each keeps the program's meaning, or refuses."""
