"""The values of `reading` and `keys`, apart from the lens so that a check needs no torch."""

READINGS = ("span", "erasure", "weighted")
KEYS = ("gate", "up", "both", "raw")
