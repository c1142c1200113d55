"""The command line: its arguments, and results in words."""
