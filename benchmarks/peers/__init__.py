"""The same work done by other tools. Each module is a script of its own, so that it can be timed as a process."""
