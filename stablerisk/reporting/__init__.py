"""Self-contained HTML pages: the report, and its parts on their own."""
