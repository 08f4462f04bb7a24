"""The layer explorer: one item at a time, through every layer."""
