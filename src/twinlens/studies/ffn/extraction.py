"""The one forward pass of the FFN study, stored so that analysis never needs another."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import pandas as pd

from twinlens.lenses.ffn.answers import finish_answers
from twinlens.lenses.ffn.checks import checked_anatomy
from twinlens.lenses.ffn.passage import plan_batches
from twinlens.lenses.ffn.tokens import encode_prompts
from twinlens.lenses.ffn.trace import trace
from twinlens.models.batching import in_batches
from twinlens.models.kernels import use_cpu_kernels


def extract(
    model: Any,
    tokenizer: Any,
    items: pd.DataFrame,
    stored_units: int,
    max_new_tokens: int,
    memory_gb: float | None = None,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """For each batch, a row per item and a row per item and layer."""
    if items.empty:
        return
    anatomy = checked_anatomy(model)
    prompts = items["prompt"].tolist()
    ids, _ = encode_prompts(tokenizer, prompts, [None] * len(prompts), anatomy.vocabulary)

    def run(places: list[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
        kept = min(stored_units, anatomy.units)
        parts, passage = trace(anatomy, [ids[place] for place in places], [-1] * len(places), kept)
        written = finish_answers(passage, tokenizer, parts.target.tolist(), max_new_tokens)
        numbers = items["item"].to_numpy()[places]
        answers = pd.DataFrame({"item": numbers, "answer": written})
        rows = pd.MultiIndex.from_product([numbers, range(len(anatomy.layers))])
        layers = rows.to_frame(index=False, name=["item", "layer"])
        for field in fields(parts):
            values = getattr(parts, field.name)
            if values.ndim == 1:
                answers[field.name] = values.numpy()
            else:
                flat = values.flatten(0, 1).numpy()
                layers[field.name] = flat if flat.ndim == 1 else list(flat)
        return answers, layers

    groups, size = plan_batches(anatomy, ids, max_new_tokens, memory_gb)
    use_cpu_kernels(model)
    yield from in_batches(run, groups, size, "Extracting")
