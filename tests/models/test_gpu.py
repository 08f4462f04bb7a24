import pandas as pd
import pytest
import tiny
import torch

from twinlens import decoder_lens, ffn_lens
from twinlens.datasets.generated_formulas import random_formulas
from twinlens.studies.logic.training import Recipe, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEXTS = ["one: a", "one: bcd efg"]


@pytest.mark.parametrize("name", ["llama", "gemma3", "gpt2"])
def test_the_ffn_lens_agrees_with_the_cpu(name, tmp_path):
    folder = tiny.save(tiny.decoder(name), tmp_path)
    on_cpu, on_gpu = (ffn_lens(folder, TEXTS, k=4, device=device) for device in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(on_gpu, on_cpu, atol=1e-3)


def test_the_decoder_lens_agrees_with_the_cpu():
    for pair, inputs in ((tiny.encoder_decoder("t5"), TEXTS), (tiny.whisper(), tiny.tone(1))):
        on_cpu, on_gpu = (
            decoder_lens(pair, inputs, max_new_tokens=5, device=d) for d in ("cpu", "cuda")
        )
        pd.testing.assert_frame_equal(on_gpu, on_cpu)


def test_mixed_precision_training_learns(tmp_path):
    recipe = Recipe(1, 32, "muon", 0.005, 5, 0.0, 64, 1)
    _, curve = train(random_formulas(2000, 8, 0, held_out=False), recipe, 0, tmp_path, "cuda")
    assert curve["loss"].tail(10).mean() < curve["loss"].iloc[0] / 2
