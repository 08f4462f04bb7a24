"""The DecoderLens, for encoder-decoder models."""
