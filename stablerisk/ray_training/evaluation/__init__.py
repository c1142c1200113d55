"""Metrics, intervals and attributions."""
