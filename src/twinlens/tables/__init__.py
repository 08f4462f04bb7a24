"""The kinds of table, reading the files that users bring, and storing ours."""
