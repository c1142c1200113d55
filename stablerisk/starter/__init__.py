"""`init`: a first study for a folder of files."""
