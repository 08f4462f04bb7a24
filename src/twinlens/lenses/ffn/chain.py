"""The recursive FFN Lens: from one layer's critical units back to what built their input."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch

from twinlens.errors import TwinlensError
from twinlens.io.arguments import whole_number
from twinlens.io.prompts import as_inputs
from twinlens.lenses.ffn.checks import checked_anatomy
from twinlens.lenses.ffn.contributions import (
    contrasts_of,
    directions_of,
    layer_contributions,
    next_token_logits,
    targets_of,
)
from twinlens.lenses.ffn.edges import Tracer
from twinlens.lenses.ffn.heads import record_with_heads
from twinlens.lenses.ffn.parts.families import Family, family_of
from twinlens.lenses.ffn.prompts.query import Query
from twinlens.lenses.ffn.prompts.question import Decoding, ask, queries_of
from twinlens.lenses.ffn.prompts.tokens import speller, text_tokenizer
from twinlens.lenses.ffn.rows import check_top, context_columns, finished
from twinlens.lenses.ffn.running import Budget, run_queries
from twinlens.lenses.ffn.units import critical_count
from twinlens.models.attention import use_eager_attention
from twinlens.models.loading import ModelSource, Placement, opened


def ffn_chain(
    model: ModelSource,
    prompts: Any,
    layer: int | None = None,
    depth: int = 2,
    *,
    targets: str | int | Iterable[str | int | None] | None = None,
    contrast: str | int | Iterable[str | int | None] | None = None,
    k: int | None = None,
    edges: int = 5,
    top: int = 5,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> pd.DataFrame:
    """Trace a layer's critical units back to the earlier units and heads that drive them.

    Args:
        layer: Where to start. By default the FFN that adds most to the centred logit.
        depth: How many steps to go back. Each starts from the units that the last one named.
        edges: How many units, and how many heads with their source token, to name at a time.
            The other arguments are those of `ffn_lens`.

    Returns:
        A row for each edge: item, step, layer, kind (unit, head, embedding or bias),
        source_layer, source, source_position, share, value, tokens, units and target.
        The shares of one item, step and layer sum to 1: a row with no source holds all the
        other units or heads.
    """
    inputs = as_inputs(prompts, "prompts", ("targets", "contrast"))
    question = ask(inputs, targets, contrast, None, Decoding())
    layer, depth = whole_number("layer", layer, lowest=0), whole_number("depth", depth)
    k, edges, top = whole_number("k", k), whole_number("edges", edges), whole_number("top", top)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, _decoder_only, placement) as (network, processor):
        use_eager_attention(network)
        anatomy = checked_anatomy(network)
        check_top(anatomy, top)
        if layer is not None and layer >= len(anatomy.layers):
            raise TwinlensError(f"layer is {layer}, and the last is {len(anatomy.layers) - 1}.")
        count = critical_count(anatomy, k)
        spell = speller(text_tokenizer(processor))

        def trace(queries: list[Query]) -> pd.DataFrame:
            seen, heads = record_with_heads(anatomy, queries[0])
            target = targets_of(queries, next_token_logits(anatomy, seen))
            if int(target) == queries[0].contrast:
                raise TwinlensError(
                    f"Item {queries[0].item}'s contrast is the model's own choice. Give a target."
                )
            final_scale = anatomy.unembedding.norm.scale(seen.final)
            both = directions_of(anatomy.unembedding, final_scale, target, contrasts_of(queries))
            direction = both.centred
            added = [
                layer_contributions(*pair, direction, direction)["contribution"]
                for pair in zip(anatomy.layers, seen.layers, strict=True)
            ]
            start = int(torch.cat(added).argmax()) if layer is None else layer
            tracer = Tracer(anatomy, queries[0], seen, heads, spell, edges, top)
            table = tracer.follow(start, direction, count, depth)
            return table.assign(target=int(target), **context_columns(queries * len(table)))

        queries = queries_of(question, anatomy, processor)
        parts = run_queries(anatomy, queries, trace, "Tracing back", Budget(batch_size=1))
        settings = {"layer": layer, "depth": depth, "k": count, "edges": edges, "top": top}
        return finished(parts, "ffn_chain", question, anatomy, spell, settings)


def _decoder_only(config: Any) -> Family:
    if config.is_encoder_decoder:
        raise TwinlensError(
            f"ffn_chain does not trace through an encoder-decoder such as {config.model_type!r}. "
            "ffn_lens gives the cross-attention's contribution in each layer."
        )
    return family_of(config)
