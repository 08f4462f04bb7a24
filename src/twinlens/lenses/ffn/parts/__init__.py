"""A model's parts under one set of names, whatever its family."""
