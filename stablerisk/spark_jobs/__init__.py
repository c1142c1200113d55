"""The Spark half. Spark spreads the work; what happens to a block or a bucket is a plain function."""
