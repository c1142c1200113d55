"""A model against the follow-up so far: sums over shards, and the statistics on them."""
