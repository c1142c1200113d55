"""The networks, and a fitted model with its folder."""
