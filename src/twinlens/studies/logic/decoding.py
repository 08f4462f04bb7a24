"""The trained model under the lens: as it ended, as it was at each checkpoint, and on noise."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file

from twinlens.decoder.generate import generate
from twinlens.decoder.lens import decoder_lens
from twinlens.decoder.settings import generation_settings
from twinlens.models.logic_transformer import START
from twinlens.text.formulas import LONGEST_OUTPUT

NOISE_INPUTS, NOISE_LENGTH = 500, 12


def decode(model: Any, tokenizer: Any, items: pd.DataFrame) -> pd.DataFrame:
    outputs = decoder_lens((model, tokenizer), items["formula"], max_new_tokens=LONGEST_OUTPUT)
    return outputs.assign(item=items["item"].to_numpy()[outputs["item"]])


def decode_checkpoints(
    model: Any, tokenizer: Any, items: pd.DataFrame, folder: Path
) -> pd.DataFrame:
    """Leaves the model at its last checkpoint, which is how it ended."""
    tables = []
    for path in sorted(folder.glob("step-*.safetensors")):
        model.load_state_dict(load_file(path))
        tables.append(decode(model, tokenizer, items).assign(step=int(path.stem.split("-")[1])))
    return pd.concat(tables)


def decode_noise(model: Any, tokenizer: Any, seed: int) -> pd.DataFrame:
    """What the decoder writes when Gaussian noise takes the place of the encoder's states."""
    shape = NOISE_INPUTS, NOISE_LENGTH, model.config.encoder_width
    states = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(model.device)
    attention_mask = states.new_ones(shape[:2], dtype=torch.bool)
    prefixes = states.new_full((NOISE_INPUTS, 1), START, dtype=torch.long)
    tokens = generate(
        model, states, attention_mask, prefixes, generation_settings(model, LONGEST_OUTPUT)
    )
    outputs = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return pd.DataFrame({"output": outputs}).reset_index(names="item")
