"""The DecoderLens. It starts at `lens.decoder_lens`."""
