"""Changing the model under each stage: Table 2's ablation, and blanking the source word."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from twinlens.ffn.lens import Lens
from twinlens.ffn.names import MAIN_STAGES
from twinlens.ffn.units import Directions, Units, ffn_states
from twinlens.lm.edits import Edit, Part, mean_embedding
from twinlens.lm.model import LanguageModel
from twinlens.lm.passes import Record, Trials, next_token_logits
from twinlens.lm.query import Query
from twinlens.lm.words import Text, whole_words
from twinlens.models.sites import Site
from twinlens.studies.ffn.extraction import item_queries, prompt_of
from twinlens.studies.ffn.variants import (
    ANOTHER_WORD,
    CRITICAL,
    MATCHED,
    RANDOM_UNITS,
    SOURCE_WORD,
)


def ablate(
    lm: LanguageModel, lens: Lens, items: pd.DataFrame, stages: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """A row for each item, stage and condition. `stages` has those of the items' layers."""
    stages = stages[stages["stage"].isin(MAIN_STAGES)]

    def run(queries: list[Query]) -> pd.DataFrame:
        trials, own = Trials(lm.anatomy, queries), _of_batch(stages, queries)
        generators = [np.random.default_rng([seed, query.item]) for query in queries]
        directions, states = _directions(trials), ffn_states(lm.anatomy, trials.record)
        critical, direction = lens.critical(states, directions), directions.along(centre=False)
        random = [state.random_units(direction, lens.k, generators) for state in states]
        conditions = {CRITICAL: (own, critical), RANDOM_UNITS: (own, random)}
        conditions[MATCHED] = _equally_many(own, generators), critical

        before, tables = _measure(trials, own.head(0), critical), []
        for condition, (chosen, units) in conditions.items():
            pushes = torch.stack([one.contributions.sum(1).cpu() for one in units], 1).numpy()
            chosen = chosen.assign(push=pushes[chosen["row"], chosen["layer"]])
            for stage, rows in chosen.groupby("stage"):
                sizes = rows.groupby("item")["push"].agg(layers="size", direct_logit="sum")
                harm = _harm(before, _measure(trials, rows, units))
                tables.append(sizes.join(harm).assign(stage=stage, condition=condition))
        return pd.concat(tables).reset_index()

    queries = item_queries(lm.tokenizer, items[items["item"].isin(stages["item"])])
    return _in_order(list(lm.run(queries, run, "Ablating")), "condition")


def origins(
    lm: LanguageModel, lens: Lens, items: pd.DataFrame, stages: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """How much of each stage's push goes when the source word is blanked, or another word is."""
    stages = stages[stages["stage"].isin(MAIN_STAGES)]
    items = items[items["item"].isin(stages["item"])]
    embedding = lm.anatomy.model.get_input_embeddings()
    tokens, mean = Part.at(Site(embedding, "output")), mean_embedding(embedding)
    queries, words = [], {}
    for query, item in zip(
        item_queries(lm.tokenizer, items), items.to_dict("records"), strict=True
    ):
        text = Text(lm.tokenizer, query.ids, prompt_of(item))
        if found := _words_to_blank(text, item, np.random.default_rng([seed, query.item])):
            words[query.item] = found
            queries.append(replace(query, edited_from=min(own.start for own in found.values())))

    def run(queries: list[Query]) -> Iterator[pd.DataFrame]:
        trials, own = Trials(lm.anatomy, queries), _of_batch(stages, queries)
        critical = lens.critical(ffn_states(lm.anatomy, trials.record), _directions(trials))

        def pushes(run: Record) -> np.ndarray:
            pairs = zip(critical, run.layers, strict=True)
            by_layer = [units.push(seen["residual"]).cpu() for units, seen in pairs]
            return torch.stack(by_layer, 1).numpy()[own["row"], own["layer"]]

        whole = pushes(trials.record)
        for blanked in (SOURCE_WORD, ANOTHER_WORD):
            places = [
                (row, token - len(query.ids), 0)
                for row, query in enumerate(queries)
                for token in words[query.item][blanked]
            ]
            blanking = Edit(tokens, torch.tensor(places), mean.expand_as)
            left = pushes(trials.record_with(blanking.visits(len(queries))))
            by_stage = own.assign(push=whole, push_lost=whole - left).groupby(["item", "stage"])
            yield by_stage[["push", "push_lost"]].sum().reset_index().assign(blanked=blanked)

    return _in_order(list(lm.run(queries, lambda own: pd.concat(run(own)), "Blanking")), "blanked")


def _words_to_blank(text: Text, item: dict, generator: np.random.Generator) -> dict[str, range]:
    """The source word in the last line, if it is there, and another word of the last two."""
    lines = item["prompt"].split("\n")
    if not whole_words(item["source"]).search(lines[-1]):
        return {}
    source, last_lines = text.occurrences(item["source"])[-1], " ".join(lines[-2:])
    others = {word: own for word, own in text.words() if word.isalpha() and word in last_lines}
    others = {word: own for word, own in others.items() if not set(own) & set(source)}
    if not others:
        return {}
    return {SOURCE_WORD: source, ANOTHER_WORD: others[generator.choice(list(others))]}


def _of_batch(stages: pd.DataFrame, queries: list[Query]) -> pd.DataFrame:
    """The layers of these queries' items, each with its item's `row` in the batch."""
    rows = {query.item: row for row, query in enumerate(queries)}
    own = stages[stages["item"].isin(rows)].sort_values(["item", "layer"])
    return own.assign(row=own["item"].map(rows))


def _directions(trials: Trials) -> Directions:
    targets, seen = [query.targets[0] for query in trials.queries], trials.record
    logits = next_token_logits(trials.anatomy, seen)
    return Directions.towards(trials.anatomy.unembedding, seen.final, targets, logits)


def _equally_many(layers: pd.DataFrame, generators: list[np.random.Generator]) -> pd.DataFrame:
    """For each item, as many layers of each stage as its scarcest has."""
    drawn = []
    for row, own in layers.groupby("row"):
        fewest = min((own["stage"] == stage).sum() for stage in MAIN_STAGES)
        drawn.append(own.groupby("stage").sample(fewest, random_state=generators[row]))
    return pd.concat(drawn)


def _measure(trials: Trials, zeroed: pd.DataFrame, units: list[Units]) -> pd.DataFrame:
    """Each item's target, with `units` zeroed at the last token in these rows and layers."""
    visits = []
    for layer, own in zeroed.groupby("layer"):
        numbers = units[layer].numbers.tolist()
        places = torch.tensor([(row, -1, unit) for row in own["row"] for unit in numbers[row]])
        visits += Edit(Part.of(units[layer].layer, "unit"), places).visits(len(trials.queries))
    logits = trials.logits(visits)
    targets = torch.tensor([query.targets[0].tokens for query in trials.queries])
    log_p = trials.anatomy.unembedding.capped(logits).double().log_softmax(1)
    columns = {
        "logit": logits.gather(1, targets)[:, 0],
        "log_p": log_p.gather(1, targets)[:, 0],
        "flipped": logits.argmax(1) != targets[:, 0],
    }
    return pd.DataFrame(columns, [query.item for query in trials.queries])


def _harm(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    return after[["flipped"]].assign(
        probability_drop=np.exp(before["log_p"]) - np.exp(after["log_p"]),
        perplexity_rise=np.exp(-after["log_p"]) - np.exp(-before["log_p"]),
        log_perplexity_rise=before["log_p"] - after["log_p"],
        logit_drop=before["logit"] - after["logit"],
    )


def _in_order(parts: list[pd.DataFrame], last_key: str) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame()
    return pd.concat(parts).sort_values(["item", "stage", last_key], ignore_index=True)
