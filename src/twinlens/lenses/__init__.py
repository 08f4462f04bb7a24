"""The lenses. Each opens, in `lens.py`, with the function that users call."""
