"""The FFN Lens, for decoder-only models."""
