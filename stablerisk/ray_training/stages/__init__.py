"""What each stage does on a worker, whatever runs it."""
