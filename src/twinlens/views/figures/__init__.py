"""One file for each kind of table, with a `draw(rows, title)` for rows that are `prepared`."""
