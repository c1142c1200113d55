"""spark-submit takes a file, not a module."""

from stablerisk.cli import main

main()
