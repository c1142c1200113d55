"""Measurements behind the figures in docs/. Each module runs as `python -m benchmarks.NAME`."""
