"""Word alignment from a multilingual encoder: pieces that are each other's nearest neighbour."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from twinlens.errors import TwinlensError
from twinlens.models.devices import choose_device

DEPTH = 2 / 3  # alignment is best about two thirds of the way up (Jalili Sabet et al., 2020)


@torch.no_grad()
def align(folder: str, pairs: Iterable[tuple[str, str]], device: str) -> list[list[list[int]]]:
    """For each pair of texts, its links as [character in the first, character in the second]."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    model = AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
    model.encoder.layer = model.encoder.layer[: round(DEPTH * len(model.encoder.layer))]
    model.to(choose_device(device))

    @lru_cache(maxsize=64)
    def embed(text: str) -> tuple[Any, list[int]]:
        encoded = tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
        last_characters = (encoded.pop("offset_mapping")[0, 1:-1, 1] - 1).tolist()
        if len(last_characters) + 2 > tokenizer.model_max_length:
            raise TwinlensError(f"The aligner cannot take a text this long: {text[:60]!r}...")
        states = model(**encoded.to(model.device)).last_hidden_state[0, 1:-1]
        return torch.nn.functional.normalize(states), last_characters

    return [_mutual_links(*embed(first), *embed(second)) for first, second in pairs]


def _mutual_links(first: Any, at: list[int], second: Any, to: list[int]) -> list[list[int]]:
    if not at or not to:
        return []
    similarity = first @ second.T
    forward, backward = similarity.argmax(1).tolist(), similarity.argmax(0).tolist()
    return [[at[i], to[j]] for i, j in enumerate(forward) if backward[j] == i]
