import gc

import pytest
import tiny
import torch

from twinlens import decoder_lens, ffn_lens


def count_modules():
    return sum(issubclass(type(value), torch.nn.Module) for value in gc.get_objects())


@pytest.mark.parametrize(
    ("lens", "build", "name"),
    [(ffn_lens, tiny.decoder, "llama"), (decoder_lens, tiny.encoder_decoder, "t5")],
)
def test_a_call_frees_its_copies_at_once(lens, build, name):
    """They hold packed weights, which would pile up in a loop of calls."""
    pair = build(name)
    lens(pair, "a")
    gc.collect()
    gc.disable()
    try:
        before = count_modules()
        lens(pair, "a")
        assert count_modules() == before
    finally:
        gc.enable()
