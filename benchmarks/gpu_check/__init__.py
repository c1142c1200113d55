"""Checks every backbone and method on a GPU against the CPU, and prints patients a second.

It needs only PyTorch, NumPy, SciPy and pandas. The exit status is 1 if a check fails.
"""
