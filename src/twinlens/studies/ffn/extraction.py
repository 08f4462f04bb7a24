"""The one forward pass of the FFN study, stored so that analysis never needs another."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from twinlens.ffn.units import (
    Directions,
    FfnState,
    along,
    critical_count,
    directions_of,
    layer_contributions,
    next_token_logits,
    targets_of,
)
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.answers import finish_answers
from twinlens.lm.passes import Batch, Record, record
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.query import Query
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import decode, speller
from twinlens.lm.unembedding import Unembedding
from twinlens.studies.ffn.queries import item_queries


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
    anatomy, spell = checked_anatomy(model), speller(tokenizer)
    unembedding = anatomy.unembedding
    kept = min(max(stored_units, critical_count(anatomy, None)), anatomy.active_units)

    def run(queries: list[Query]) -> tuple[pd.DataFrame, pd.DataFrame]:
        batch = Batch(anatomy, queries)
        seen = record(batch, queries)
        logits = next_token_logits(anatomy, seen)
        targets = targets_of(queries, logits)
        final_scale = unembedding.norm.scale(seen.final)
        directions = directions_of(unembedding, final_scale, targets)

        answers = pd.DataFrame({"item": [query.item for query in queries]})
        answers["answer"] = finish_answers(batch, tokenizer, targets.tolist(), max_new_tokens)
        answers["target"] = targets.numpy()
        for name, values in _prediction(unembedding, logits, targets).items():
            answers[name] = values.cpu().numpy()
        answers["embedding"] = along(seen.layers[0]["block_input"], directions.plain).numpy()
        answers["final_scale"] = final_scale[:, 0].cpu().numpy()
        answers["target_text"] = answers["target"].map(spell)
        if "chat" in items:
            answers["chat_text"] = [decode(tokenizer, query.ids) for query in queries]
        return answers, _layers(anatomy, seen, directions, kept, answers["item"])

    queries, budget = item_queries(tokenizer, items), Budget(memory_gb=memory_gb)
    yield from run_queries(anatomy, queries, run, "Extracting", budget, max_new_tokens)


def _prediction(unembedding: Unembedding, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    targets = targets.to(logits.device)
    logit = logits.gather(1, targets[:, None])[:, 0]
    from_norm = unembedding.rows(targets) @ unembedding.norm.bias.to(logits.device)
    probabilities = unembedding.capped(logits).softmax(1)
    first, second = probabilities.topk(2).values.T
    return {
        "logit": logit,
        "centred_logit": logit - logits.mean(1),
        "bias": (from_norm + unembedding.bias[targets]) * unembedding.logit_scale,
        "entropy": torch.special.entr(probabilities).sum(1),
        "top_probability": first,
        "margin": first - second,
    }


def _layers(
    anatomy: Anatomy, seen: Record, directions: Directions, kept: int, items: pd.Series
) -> pd.DataFrame:
    """`units` are numbered through the whole FFN, one expert after another."""
    tables = []
    for index, (layer, own) in enumerate(zip(anatomy.layers, seen.layers, strict=True)):
        added = layer_contributions(layer, own, directions.plain, directions.centred)
        units = FfnState.recorded(layer, own).critical_units(directions.plain, kept)
        columns = {
            "attention": added["attention_contribution"].numpy(),
            "contribution": added["contribution"].numpy(),
            "centred_contribution": added["centred_contribution"].numpy(),
            "residual": list(units.residual.cpu().numpy()),
            "units": list(units.numbers.cpu().numpy()),
            "unit_contributions": list(units.contributions.cpu().numpy()),
        }
        tables.append(pd.DataFrame({"item": items, "layer": index, **columns}))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)
