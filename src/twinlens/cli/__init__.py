"""The `twinlens` command."""

from twinlens.cli.entry import main

__all__ = ["main"]
