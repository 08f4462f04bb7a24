"""Table 2: the harm done by ablating each stage's critical units, beside two controls."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from twinlens.ffn.names import MAIN_STAGES
from twinlens.ffn.units import critical_count
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.query import Query
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.trials import LAST, Ablated, Trials
from twinlens.studies.ffn.queries import item_queries
from twinlens.studies.ffn.variants import CRITICAL, MATCHED, RANDOM_UNITS


@dataclass(frozen=True)
class Plan:
    """What to zero in one item, and the logit that those units wrote directly."""

    units: Ablated
    direct_logit: float = np.nan


def ablate(
    model: Any,
    tokenizer: Any,
    items: pd.DataFrame,
    layers: pd.DataFrame,
    k: int | None,
    seed: int,
    memory_gb: float | None = None,
) -> pd.DataFrame:
    """A row for each item, stage and condition. `layers` holds stages and stored units."""
    anatomy = checked_anatomy(model)
    count = critical_count(anatomy, k)
    staged = dict(list(layers[layers["stage"].isin(MAIN_STAGES)].groupby("item")))
    items = items[items["item"].isin(staged)]
    if items.empty:
        return pd.DataFrame()

    def run(queries: list[Query]) -> pd.DataFrame:
        trials = Trials(anatomy, queries)
        plans = [
            _plans(trials, row, staged[query.item], count, seed)
            for row, query in enumerate(queries)
        ]
        before, tables = _measure(trials, [{}] * len(queries)), []
        for stage, condition in sorted({trial for own in plans for trial in own}):
            chosen = [own.get((stage, condition), Plan({})) for own in plans]
            table = _harm(before, _measure(trials, [plan.units for plan in chosen])).assign(
                item=[query.item for query in queries],
                stage=stage,
                condition=condition,
                layers=[len(plan.units) for plan in chosen],
                direct_logit=[plan.direct_logit for plan in chosen],
            )
            tables.append(table[table["layers"] > 0])
        return pd.concat(tables)

    queries, budget = item_queries(tokenizer, items), Budget(memory_gb=memory_gb)
    table = pd.concat(run_queries(anatomy, queries, run, "Ablating", budget))
    return table.sort_values(["item", "stage", "condition"], ignore_index=True)


def _plans(
    trials: Trials, row: int, layers: pd.DataFrame, count: int, seed: int
) -> dict[tuple[str, str], Plan]:
    """One item's, by stage and condition. The matched run takes as many layers of each stage."""
    generator = np.random.default_rng([seed, trials.queries[row].item])
    fewest = min((layers["stage"] == stage).sum() for stage in MAIN_STAGES)

    def critical(rows: pd.DataFrame) -> Plan:
        units = {(own.layer, LAST): own.units[:count] for own in rows.itertuples()}
        return Plan(units, sum(float(own[:count].sum()) for own in rows["unit_contributions"]))

    def random(layer: int) -> list[int]:
        return generator.choice(trials.units_in_use(layer, row), count, replace=False).tolist()

    plans = {}
    for stage, rows in layers.sort_values("layer").groupby("stage"):
        plans[stage, CRITICAL] = critical(rows)
        plans[stage, RANDOM_UNITS] = Plan({(layer, LAST): random(layer) for layer in rows["layer"]})
        if fewest:
            plans[stage, MATCHED] = critical(rows.sample(fewest, random_state=generator))
    return plans


def _measure(trials: Trials, ablated: list[Ablated]) -> pd.DataFrame:
    logits = trials.logits(trials.zeroing(ablated))
    rows = torch.arange(len(ablated))
    targets = torch.tensor([query.targets[0] for query in trials.queries])
    log_p = trials.anatomy.unembedding.capped(logits).double().log_softmax(1)[rows, targets]
    flipped = logits.argmax(1) != targets
    return pd.DataFrame({"logit": logits[rows, targets], "log_p": log_p, "flipped": flipped})


def _harm(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    return after[["flipped"]].assign(
        probability_drop=np.exp(before["log_p"]) - np.exp(after["log_p"]),
        perplexity_rise=np.exp(-after["log_p"]) - np.exp(-before["log_p"]),
        log_perplexity_rise=before["log_p"] - after["log_p"],
        logit_drop=before["logit"] - after["logit"],
    )
