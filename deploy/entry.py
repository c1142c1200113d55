"""spark-submit takes a file, not a module."""

from stablerisk.cli.commands import main

main()
