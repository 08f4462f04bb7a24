"""Table 2: the harm done by ablating each stage's critical units, beside two controls."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from twinlens.lenses.ffn.ablation import Ablation
from twinlens.lenses.ffn.checks import checked_anatomy
from twinlens.lenses.ffn.passage import plan_batches
from twinlens.lenses.ffn.reading import critical_count
from twinlens.lenses.ffn.stage_names import MAIN_STAGES
from twinlens.lenses.ffn.tokens import encode_prompts
from twinlens.models.batching import in_batches
from twinlens.models.kernels import use_cpu_kernels
from twinlens.studies.ffn.variants import CRITICAL, MATCHED, RANDOM_UNITS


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
    prompts, numbers = items["prompt"].tolist(), items["item"].tolist()
    ids, targets = encode_prompts(tokenizer, prompts, items["target"].tolist(), anatomy.vocabulary)

    def run(places: list[int]) -> pd.DataFrame:
        ablation = Ablation(anatomy, [ids[place] for place in places])
        plans = [_trials(staged[numbers[place]], count, anatomy.units, seed) for place in places]
        target = torch.tensor([targets[place] for place in places])

        def measure(zeroed: list[dict]) -> pd.DataFrame:
            logits, rows = ablation.logits(zeroed), torch.arange(len(places))
            log_p = anatomy.capped(logits).double().log_softmax(1)[rows, target]
            flipped = logits.argmax(1) != target
            return pd.DataFrame({"logit": logits[rows, target], "log_p": log_p, "flipped": flipped})

        before, tables = measure([{}] * len(places)), []
        for trial in sorted({trial for plan in plans for trial in plan}):
            chosen = [plan.get(trial, ({}, np.nan)) for plan in plans]
            table = _harm(before, measure([units for units, _ in chosen])).assign(
                item=[numbers[place] for place in places],
                stage=trial[0],
                condition=trial[1],
                layers=[len(units) for units, _ in chosen],
                direct_logit=[direct for _, direct in chosen],
            )
            tables.append(table[table["layers"] > 0])
        return pd.concat(tables)

    groups, size = plan_batches(anatomy, ids, 0, memory_gb)
    use_cpu_kernels(model)
    table = pd.concat(in_batches(run, groups, max(1, size // 2), "Ablating"))
    return table.sort_values(["item", "stage", "condition"], ignore_index=True)


def _trials(
    layers: pd.DataFrame, count: int, units: int, seed: int
) -> dict[tuple[str, str], tuple[dict, float]]:
    """By stage and condition: the units to zero in each layer, and the logit that they wrote."""
    rng = np.random.default_rng([seed, layers["item"].iloc[0]])
    fewest = min((layers["stage"] == stage).sum() for stage in MAIN_STAGES)

    def critical(rows: pd.DataFrame) -> tuple[dict, float]:
        chosen = {row.layer: row.units[:count] for row in rows.itertuples()}
        return chosen, sum(float(values[:count].sum()) for values in rows["unit_contributions"])

    trials = {}
    for stage, rows in layers.sort_values("layer").groupby("stage"):
        trials[stage, CRITICAL] = critical(rows)
        random = {layer: rng.choice(units, count, replace=False) for layer in rows["layer"]}
        trials[stage, RANDOM_UNITS] = random, np.nan
        if fewest:
            trials[stage, MATCHED] = critical(rows.sample(fewest, random_state=rng))
    return trials


def _harm(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    return after[["flipped"]].assign(
        probability_drop=np.exp(before["log_p"]) - np.exp(after["log_p"]),
        perplexity_rise=np.exp(-after["log_p"]) - np.exp(-before["log_p"]),
        log_perplexity_rise=before["log_p"] - after["log_p"],
        logit_drop=before["logit"] - after["logit"],
    )
