"""The logit lens: what the model would predict if it stopped after each layer."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import whole_number
from twinlens.ffn.units import next_token_logits, targets_of
from twinlens.lm.families import family_of
from twinlens.lm.passes import Batch, record
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.prompts import Decoding, ask, queries_of
from twinlens.lm.query import Query
from twinlens.lm.rows import check_top, finished, layer_rows
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import speller, text_tokenizer
from twinlens.lm.unembedding import Unembedding
from twinlens.models.kernels import logit_chunks, top_tokens
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.inputs import as_inputs


def logit_lens(
    model: ModelSource,
    prompts: Any,
    targets: str | int | Iterable[str | int | None] | None = None,
    top: int = 5,
    positions: Any = None,
    *,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
    **decoding: Any,
) -> pd.DataFrame:
    """Unembed the residual stream after each layer's block. The last is the model's own output.

    The arguments are those of `ffn_lens`. `decoding` is its last six, for an encoder-decoder.

    Returns:
        A row for each prompt, position and layer: item, layer, target, rank (1 is the top),
        probability, token_ids and tokens.
    """
    inputs = as_inputs(prompts, "prompts", ("targets", "language"))
    question = ask(inputs, targets, None, positions, Decoding.named(decoding))
    top = whole_number("top", top)
    budget = Budget.checked(batch_size, memory_gb)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor):
        anatomy = checked_anatomy(network)
        check_top(anatomy, top)
        spell = speller(text_tokenizer(processor))
        sites = [{"block_input": layer.sites["block_input"]} for layer in anatomy.layers]

        def look(queries: list[Query]) -> pd.DataFrame:
            seen = record(Batch(anatomy, queries), queries, sites)
            found = targets_of(queries, next_token_logits(anatomy, seen))
            inner = [anatomy.unembedding.norm(stream) for stream in seen.block_outputs[:-1]]
            normed = torch.stack([own.to(seen.normed.device) for own in [*inner, seen.normed]], 1)
            columns = _predictions(anatomy.unembedding, normed, found, top)
            return layer_rows(queries, found, columns, spell).drop(columns="contrast")

        queries = queries_of(question, anatomy, processor)
        parts = run_queries(anatomy, queries, look, "Logit lens", budget)
        return finished(parts, "logit_lens", question, anatomy, spell, {"top": top})


def rank_of(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each row's token's place among the logits, where 1 is the top."""
    return 1 + (logits > logits.gather(1, tokens[:, None])).sum(1)


def _predictions(
    unembedding: Unembedding, normed: Tensor, targets: Tensor, top: int
) -> dict[str, Tensor]:
    """From (positions, layers, width), columns that begin with those two axes."""
    chunks = logit_chunks(normed.flatten(0, 1), unembedding.vocabulary)
    targets = targets.repeat_interleave(normed.shape[1]).to(unembedding.weight.device)
    columns: dict[str, list[Tensor]] = {"rank": [], "probability": [], "token_ids": []}
    for rows, own in zip(chunks, targets.split(len(chunks[0])), strict=True):
        logits = unembedding.logits(rows)
        probabilities = unembedding.capped(logits).softmax(1)
        columns["rank"].append(rank_of(logits, own))
        columns["probability"].append(probabilities.gather(1, own[:, None])[:, 0])
        columns["token_ids"].append(top_tokens(logits, top))
    shape = normed.shape[:2]
    return {name: torch.cat(parts).cpu().unflatten(0, shape) for name, parts in columns.items()}
