"""Code systems, and the features that codes become."""
