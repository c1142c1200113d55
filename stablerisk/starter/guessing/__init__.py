"""A column map for tables of no known layout. A column's name suggests its role, and its values must bear that out."""
