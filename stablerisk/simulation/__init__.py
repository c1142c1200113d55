"""Simulated claims in the MarketScan layout, with a known true risk and planted shifts."""
