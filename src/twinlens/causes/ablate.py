"""Ablation: zero chosen FFN units, and see what the model then predicts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import is_many, is_whole, plain, whole_number
from twinlens.errors import TwinlensError
from twinlens.ffn.logit_lens import rank_of
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.families import family_of
from twinlens.lm.ffns import NO_EXPERT
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.prompts import Decoding, ask, queries_of
from twinlens.lm.query import NO_CONTRAST, OWN_CHOICE, Query
from twinlens.lm.rows import finished
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import Speller, speller, text_tokenizer
from twinlens.lm.trials import Ablated, Trials
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.inputs import as_inputs


def ablate(
    model: ModelSource,
    prompts: Any,
    units: pd.DataFrame,
    *,
    targets: str | int | Iterable[str | int | None] | None = None,
    seed: int = 0,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
    **decoding: Any,
) -> pd.DataFrame:
    """Zero the units in some rows of a lens table, beside as many random units as a control.

    Args:
        prompts: Those that the table was made from.
        units: Rows of `ffn_lens` or `ffn_chain`. All of an item's rows are ablated together,
            each at its own position, and the effect is measured at the last token.
        targets: What to measure, if not the table's own target.
        seed: For the random units, which come from the same layers and positions.
        decoding: For an encoder-decoder, as in `ffn_lens`. By default, as the table was made.

    Returns:
        A row for each item: item, target, units_ablated, the target's logit, probability and
        rank before and after, the new prediction, and the same after the random units.
    """
    inputs = as_inputs(prompts, "prompts", ("targets", "contrast", "source_words", "language"))
    rows = unit_rows(units, len(inputs))
    made_with = rows.attrs.get("settings", {})
    remembered = {own.name: made_with.get(own.name) for own in fields(Decoding)}
    question = ask(inputs, targets, None, None, Decoding.named(remembered | decoding))
    if targets is None:  # the table has already turned any columns of answers into tokens
        question = replace(question, targets=None, contrasts=None)
    seed = whole_number("seed", seed, lowest=0)
    budget = Budget.checked(batch_size, memory_gb)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor):
        anatomy = checked_anatomy(network)
        spell = speller(text_tokenizer(processor))
        by_item = dict(list(rows.groupby("item")))
        chosen: dict[int, Ablated] = {}

        def planned() -> Iterator[Query]:
            for query in queries_of(question, anatomy, processor):
                if (own := by_item.get(query.item)) is None:
                    continue
                if targets is None:
                    query = _as_in_table(query, own, made_with.get("targets", True) is not None)
                if max(*query.targets, query.contrast) >= anatomy.unembedding.vocabulary:
                    raise TwinlensError(f"This model has no token {query.targets[0]}.")
                chosen[query.item] = units_by_place(own, anatomy, len(query.ids))
                positions = sorted({position for _, position in chosen[query.item]})
                yield replace(query, positions=positions)

        def run(queries: list[Query]) -> pd.DataFrame:
            ablated = [chosen[query.item] for query in queries]
            return _compare(Trials(anatomy, queries), ablated, seed, spell)

        parts = run_queries(anatomy, planned(), run, "Ablating", budget)
        return finished(parts, "ablate", question, anatomy, spell, {"seed": seed})


def _as_in_table(query: Query, rows: pd.DataFrame, targets_were_given: bool) -> Query:
    """The query with the context, target and contrast that its item has in the table."""
    last = rows.iloc[-1]
    ids = query.ids
    if is_many(stored := last.get("input_ids")):
        stored = [int(token) for token in stored]
        # A table of other prompts, such as paraphrases, lends its units but not its context.
        ids = stored if stored[: len(ids) - 1] == ids[:-1] else ids
    if "position" in rows and query.encoder_states is not None:
        ids = ids[: int(rows["position"].max()) + 1]  # the rest is output that may now change
    if "position" in rows and not targets_were_given:
        rows = rows[rows["position"] == len(ids) - 1]  # elsewhere, the target is another place's
    named = rows["target"].unique().tolist() if "target" in rows else []
    if len(named) > 1:
        raise TwinlensError(f"Item {query.item}'s rows have several targets. Give `targets`.")
    target = int(named[0]) if named else OWN_CHOICE
    contrast = plain(last.get("contrast"))
    contrast = NO_CONTRAST if contrast is None else int(contrast)
    return replace(query, ids=ids, targets=[target], contrast=contrast)


def _compare(trials: Trials, ablated: list[Ablated], seed: int, spell: Speller) -> pd.DataFrame:
    capped, queries = trials.anatomy.unembedding.capped, trials.queries
    before = capped(trials.logits())
    after = capped(trials.logits(trials.zeroing(ablated)))
    after_random = capped(trials.logits(trials.zeroing(_random_units(trials, ablated, seed))))

    given = torch.tensor([query.targets[0] for query in queries])
    targets = torch.where(given == OWN_CHOICE, before.argmax(1), given)
    old, new, control = (_standing(logits, targets) for logits in (before, after, after_random))
    table = pd.DataFrame({"item": [query.item for query in queries], "target": targets})
    table["units_ablated"] = [sum(map(len, units.values())) for units in ablated]
    for name in old:
        table[f"{name}_before"], table[f"{name}_after"] = old[name], new[name]
    table["prediction"] = after.argmax(1)
    table["prediction_token"] = table["prediction"].map(spell)
    for name in control:
        table[f"random_{name}_after"] = control[name]
    table["random_prediction"] = after_random.argmax(1)
    table["random_prediction_token"] = table["random_prediction"].map(spell)

    contrasts = torch.tensor([query.contrast for query in queries])
    if (has_contrast := (contrasts != NO_CONTRAST).numpy()).any():
        table["contrast"] = pd.Series(contrasts, dtype="Int64").where(has_contrast)
        for name, logits in (("before", before), ("after", after)):
            own = logits[range(len(queries)), contrasts].numpy()
            table[f"contrast_logit_{name}"] = np.where(has_contrast, own, np.nan)
    return table


def _standing(logits: Tensor, targets: Tensor) -> dict[str, np.ndarray]:
    rows = torch.arange(len(targets))
    return {
        "logit": logits[rows, targets].numpy(),
        "probability": logits.softmax(1)[rows, targets].numpy(),
        "rank": rank_of(logits, targets).numpy(),
    }


def _random_units(trials: Trials, ablated: list[Ablated], seed: int) -> list[Ablated]:
    """As many units at each place, drawn for each item by itself so that batches do not matter."""
    drawn: list[Ablated] = []
    for item, units in enumerate(ablated):
        generator = np.random.default_rng([seed, trials.queries[item].item])
        own = {}
        for (layer, position), numbers in units.items():
            pool = trials.units_in_use(layer, trials.row_of(item, position))
            own[layer, position] = generator.permutation(pool)[: len(numbers)].tolist()
        drawn.append(own)
    return drawn


def unit_rows(units: Any, prompt_count: int) -> pd.DataFrame:
    """Rows of `ffn_lens` or `ffn_chain`, or one of them, in the columns of `ffn_lens`."""
    if isinstance(units, pd.Series):
        units = pd.DataFrame([units.to_dict()])
    if not isinstance(units, pd.DataFrame):
        raise TwinlensError(f"units must be rows of a lens table, not a {type(units).__name__}.")
    if {"kind", "source_layer", "source"} <= set(units):
        units = _named_by_chain(units)
    if missing := [name for name in ("item", "layer", "units") if name not in units]:
        found = ", ".join(map(str, units.columns))
        raise TwinlensError(f"units needs the column {missing[0]!r}, and has {found}.")
    if units.empty:
        raise TwinlensError("units has no rows, so there is nothing to ablate.")
    if "model" in units and units["model"].nunique() > 1:
        raise TwinlensError("units holds several models' rows. Keep those of one.")
    for name in {"item", "layer", "position", "target"} & set(units):
        if not all(is_whole(plain(value)) and value >= 0 for value in units[name]):
            raise TwinlensError(f"The column {name!r} of units must hold whole numbers from 0.")
    if units["item"].max() >= prompt_count:
        raise TwinlensError(
            f"units has item {units['item'].max()}, and there are {prompt_count} prompts. "
            "Give the prompts that the table was made from."
        )
    return units


def units_by_place(
    rows: pd.DataFrame, anatomy: Anatomy, length: int
) -> dict[tuple[int, int], list[int]]:
    """One item's unit numbers, by layer and position. Its prompt has `length` tokens."""
    chosen: dict[tuple[int, int], set[int]] = defaultdict(set)
    for row in rows.to_dict("records"):
        layer, position = int(row["layer"]), int(row.get("position", length - 1))
        if layer >= len(anatomy.layers):
            raise TwinlensError(f"units has layer {layer}; this model has {len(anatomy.layers)}.")
        if position >= length:
            raise TwinlensError(
                f"units has position {position}, and prompt {row['item']} has {length} tokens."
            )
        chosen[layer, position].update(_numbers(row, anatomy, layer))
    return {place: sorted(numbers) for place, numbers in sorted(chosen.items())}


def _numbers(row: dict[str, Any], anatomy: Anatomy, layer: int) -> Iterator[int]:
    indices = _listed(row["units"])
    if anatomy.has_experts and "experts" not in row:
        raise TwinlensError("This model has experts, so units needs its column 'experts' too.")
    experts = _listed(row["experts"]) if "experts" in row else [NO_EXPERT] * len(indices)
    if len(experts) != len(indices):
        raise TwinlensError(f"Layer {layer} has {len(indices)} units and {len(experts)} experts.")
    for expert, index in zip(experts, indices, strict=True):
        is_pair = is_whole(expert) and is_whole(index)
        number = anatomy.layers[layer].ffn.unit_number(int(expert), int(index)) if is_pair else None
        if number is None:
            of_expert = "" if expert == NO_EXPERT else f" in expert {expert!r}"
            raise TwinlensError(f"Layer {layer} of this model has no unit {index!r}{of_expert}.")
        yield number


def _listed(cell: Any) -> list[Any]:
    return [plain(value) for value in (cell if is_many(cell) else [cell])]


def _named_by_chain(edges: pd.DataFrame) -> pd.DataFrame:
    named = edges[(edges["kind"] == "unit") & edges["source"].notna()]
    renamed = {"source_layer": "layer", "source": "units", "expert": "experts"}
    return named.drop(columns=["layer", "units", "experts"], errors="ignore").rename(
        columns=renamed
    )
