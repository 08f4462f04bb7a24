"""The `twinlens` command."""

from twinlens.cli.parser import main

__all__ = ["main"]
