"""From a source's files to tables stored by bucket, with one shuffle."""
