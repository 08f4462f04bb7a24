"""The trained model under the lens: as it ended, as it was at each checkpoint, and on noise."""

from pathlib import Path

import pandas as pd
import torch
from safetensors.torch import load_file
from transformers.modeling_outputs import BaseModelOutput

from twinlens.decoder.lens import decoder_lens
from twinlens.models.model import Model
from twinlens.text.formulas import LONGEST_OUTPUT

NOISE_INPUTS, NOISE_LENGTH = 500, 12


def decode(model: Model, items: pd.DataFrame, num_beams: int) -> pd.DataFrame:
    formulas = items["formula"]
    rows = decoder_lens(tuple(model), formulas, max_new_tokens=LONGEST_OUTPUT, num_beams=num_beams)
    item = items["item"].to_numpy()[rows["item"]]
    return rows[["item", "layer", "output", "truncated"]].assign(item=item)


def decode_checkpoints(
    model: Model, items: pd.DataFrame, num_beams: int, folder: Path
) -> pd.DataFrame:
    """Leaves the model at its last checkpoint, which is how it ended."""
    tables = []
    for path in sorted(folder.glob("step-*.safetensors")):
        model[0].load_state_dict(load_file(path))
        tables.append(decode(model, items, num_beams).assign(step=int(path.stem.split("-")[1])))
    return pd.concat(tables)


def decode_noise(model: Model, num_beams: int, seed: int) -> pd.DataFrame:
    """What the decoder writes when Gaussian noise takes the place of the encoder's states."""
    network, tokenizer = model
    shape = NOISE_INPUTS, NOISE_LENGTH, network.config.encoder_width
    states = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(network.device)
    tokens = network.generate(
        encoder_outputs=BaseModelOutput(last_hidden_state=states),
        attention_mask=states.new_ones(shape[:2], dtype=torch.long),
        max_new_tokens=LONGEST_OUTPUT,
        num_beams=num_beams,
    )
    outputs = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return pd.DataFrame({"output": outputs}).reset_index(names="item")
