"""From the workspace's tables to the rows and batches that a model reads."""
