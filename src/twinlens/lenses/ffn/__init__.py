"""The FFN Lens. It starts at `lens.ffn_lens`, `ablation.ablate` and `chain.ffn_chain`."""
