"""The DecoderLens written the slow, obvious way: one item and one layer at a time."""

import copy

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutput


@torch.no_grad()
def decoder_lens(model, features, prefix, max_new_tokens):
    """Each layer's tokens, from an encoder cut short and a decoder with no cache."""
    config = model.generation_config
    ends = np.atleast_1d(config.eos_token_id)
    name = "block" if hasattr(model.get_encoder(), "block") else "layers"
    for depth in range(len(getattr(model.get_encoder(), name)) + 1):
        encoder = copy.deepcopy(model.get_encoder())
        setattr(encoder, name, getattr(encoder, name)[:depth])
        states = BaseModelOutput(last_hidden_state=encoder(features).last_hidden_state)
        written = []
        while len(written) < max_new_tokens and not (written and written[-1] in ends):
            ids = torch.tensor([prefix + written])
            logits = model(encoder_outputs=states, decoder_input_ids=ids, use_cache=False).logits[
                0, -1
            ]
            logits[config.suppress_tokens or []] = -torch.inf
            if not written:
                logits[config.begin_suppress_tokens or []] = -torch.inf
            written.append(int(logits.argmax()))
        yield written, written[-1] not in ends
