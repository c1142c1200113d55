"""Finding a source's files and reading their cells."""
