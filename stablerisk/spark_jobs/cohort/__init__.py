"""From each bucket's events to a cohort's labelled, split and weighted rows."""
