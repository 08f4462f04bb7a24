"""Moved to `overlap.py`."""

from twinlens.metrics.overlap import error_rate, error_rate_name

__all__ = ["error_rate", "error_rate_name"]
