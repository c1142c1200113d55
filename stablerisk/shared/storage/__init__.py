"""The workspace, its files and its Delta tables."""
