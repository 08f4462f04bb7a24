"""The FFN Lens, and the logit lens beside it. It starts at `lens.ffn_lens`."""
