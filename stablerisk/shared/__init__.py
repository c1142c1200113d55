"""The vocabulary of the whole: study file, code systems, tables, workspace and errors."""
