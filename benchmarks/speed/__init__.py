"""stablerisk beside its peers, on the same simulated claims in one run: `python -m benchmarks.speed`."""
