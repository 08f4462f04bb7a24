"""The FFN Lens: what each layer's most useful units read from the residual stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import choice, flag, whole_number
from twinlens.errors import warn
from twinlens.ffn.names import KEYS, READINGS
from twinlens.ffn.readings import Erasure, Reading, Span, read
from twinlens.ffn.staging import ANSWER_TOKENS, Staging
from twinlens.ffn.units import (
    FfnState,
    contrasts_of,
    critical_count,
    directions_of,
    layer_contributions,
    next_token_logits,
    targets_of,
)
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.families import family_of
from twinlens.lm.passes import Batch, Record, record
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.prompts import Decoding, ask, queries_of
from twinlens.lm.query import Query
from twinlens.lm.rows import check_top, finished, layer_rows
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import speller, text_tokenizer
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.inputs import as_inputs

FIRST_COLUMNS = ("contribution", "units", "token_ids")


def ffn_lens(
    model: ModelSource,
    prompts: Any,
    *,
    targets: str | int | Iterable[str | int | None] | None = None,
    k: int | None = None,
    keys: str = "gate",
    top: int = 5,
    source_words: str | Iterable[str] | None = None,
    lexicon: str | Path = "packaged",
    min_votes: int = 1,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
    reading: str = "span",
    centre: bool | None = None,
    contrast: str | int | Iterable[str | int | None] | None = None,
    positions: Any = None,
    encoder_layer: int | None = None,
    language: Any = None,
    task: str | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    max_new_tokens: int | None = None,
) -> pd.DataFrame:
    """Find each layer's critical units for a target token, and read what they respond to.

    Args:
        model: A hub id, a folder, or a loaded (model, tokenizer) pair.
        prompts: A text or a chat (a list of messages), a list of them, or a table with a `text`
            column. For Whisper, clips.
        targets: For each prompt, a token id or the text that follows it. By default the model's
            own next token.
        k: How many critical units to keep. By default 1% of the hidden size.
        keys: For `span`: `gate`, `up` or `both`, with the input norm folded in, or `raw` gate rows.
        top: How many tokens to read.
        source_words: For each prompt, the English word in question. Adds a `stage` column.
        lexicon: For stages: `packaged`, `official` (downloaded), or a mirror folder.
        batch_size: Prompts at a time. By default, as many as fit in `memory_gb`.
        reading: `span`, the paper's; `erasure`, the tokens that the units most depend on; or
            `weighted`, erasure weighted by how strongly the residual holds each token.
        centre: Take the vocabulary's mean logit out. By default with all but `span`.
        contrast: As `targets`. The lens then explains the target's logit less this token's.
        positions: Token indices, a piece of the prompt (its last token) or "all". By default
            the last token.
        encoder_layer: In an encoder-decoder, explain the DecoderLens's output from this layer.
            The arguments after it are those of `decoder_lens`.

    Returns:
        A row for each prompt, position and layer: item, layer, target, contribution, units,
        token_ids, tokens, scores, unit_contributions, centred_contribution and
        attention_contribution. `docs/ffn-lens.md` has the columns that options add.
    """
    inputs = as_inputs(prompts, "prompts", ("targets", "contrast", "source_words", "language"))
    decoding = Decoding(
        encoder_layer, language, task, source_language, target_language, max_new_tokens
    )
    question = ask(inputs, targets, contrast, positions, decoding)
    k, top = whole_number("k", k), whole_number("top", top)
    chosen_reading = _reading(reading, keys)
    centred = reading != "span" if centre is None else bool(flag("centre", centre))
    budget = Budget.checked(batch_size, memory_gb)
    staging = Staging.if_asked(question, source_words, lexicon, min_votes)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor):
        anatomy = checked_anatomy(network)
        check_top(anatomy, top)
        lens = Lens(anatomy, chosen_reading, critical_count(anatomy, k), top, centred)
        tokenizer = text_tokenizer(processor)
        spell = speller(tokenizer)

        def look(queries: list[Query]) -> pd.DataFrame:
            batch = Batch(anatomy, queries)
            seen = record(batch, queries)
            found = targets_of(queries, next_token_logits(anatomy, seen))
            if staging:
                staging.note_answers(batch, queries, tokenizer, found.tolist())
            del batch  # its KV cache
            return layer_rows(queries, found, lens.columns(seen, queries, found), spell)

        queries = queries_of(question, anatomy, processor)
        new_tokens = ANSWER_TOKENS if staging else 0
        parts = run_queries(anatomy, queries, look, "FFN Lens", budget, new_tokens)
        settings = {"reading": reading, "centre": centred, "k": lens.k, "keys": keys, "top": top}
        settings |= {"lexicon": lexicon, "min_votes": min_votes}
        settings |= {"source_words": staging and staging.words}
        table = finished(parts, "ffn_lens", question, anatomy, spell, settings)

    if staging:
        table.insert(table.columns.get_loc("scores"), "stage", staging.stages(table))
    _warn_of_empty_contrasts(table)
    if centre is None:
        _warn_of_shift(table)
    return table


@dataclass(frozen=True)
class Lens:
    """The method itself: contributions, critical units, and the reading through them."""

    anatomy: Anatomy
    reading: Reading
    k: int
    top: int
    centred: bool

    def columns(self, seen: Record, queries: Sequence[Query], targets: Tensor) -> dict[str, Tensor]:
        """Each is (positions, layers), or has one more axis for units or tokens."""
        unembedding = self.anatomy.unembedding
        final_scale = unembedding.norm.scale(seen.final)
        directions = directions_of(unembedding, final_scale, targets, contrasts_of(queries))
        direction = directions.centred if self.centred else directions.plain

        critical, by_layer = [], []
        for layer, own in zip(self.anatomy.layers, seen.layers, strict=True):
            units = FfnState.recorded(layer, own).critical_units(direction, self.k)
            experts, indices = layer.ffn.expert_and_index(units.numbers.cpu())
            measured = {"units": indices, "unit_contributions": units.contributions.cpu()}
            measured |= layer_contributions(layer, own, direction, directions.centred)
            measured |= {"experts": experts} if self.anatomy.has_experts else {}
            critical.append(units)
            by_layer.append(measured)

        columns = {name: torch.stack([own[name] for own in by_layer], 1) for name in by_layer[0]}
        columns["token_ids"], scores = read(self.reading, unembedding, critical, self.top)
        return {name: columns[name] for name in FIRST_COLUMNS} | {"scores": scores} | columns


def _reading(name: str, keys: str) -> Reading:
    keys = choice("keys", keys, KEYS)
    if choice("reading", name, READINGS) == "span":
        return Span(keys)
    if keys != "gate":
        warn(f"keys has no effect on the {name} reading, which follows the whole unit.")
    return Erasure(weighted=name == "weighted")


def _warn_of_shift(table: pd.DataFrame) -> None:
    centred = table["centred_contribution"]
    shift = (table["contribution"] - centred).abs().mean()
    if shift > centred.abs().mean():
        warn(
            f"These contributions mostly measure a shift of all logits ({shift:.2f} a layer, "
            f"against {centred.abs().mean():.2f} for the target alone), which changes no "
            "prediction. Pass centre=True (--centre), or read centred_contribution."
        )


def _warn_of_empty_contrasts(table: pd.DataFrame) -> None:
    if "contrast" in table and (same := table["contrast"] == table["target"]).any():
        warn(
            f"Item {table.loc[same, 'item'].iloc[0]}'s contrast is the model's own choice of "
            "target, so there is no difference to explain in those rows. Give a target too."
        )
