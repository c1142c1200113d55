"""The Spark half: readers, cohorts, tensors, code distributions and drift."""
