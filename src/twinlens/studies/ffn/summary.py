"""The FFN study's aggregate tables."""

from collections.abc import Iterator
from dataclasses import fields

import pandas as pd

from twinlens.ffn.names import STAGES
from twinlens.metrics.bootstrap import ESTIMATE, interval, mean_draws, means, median_draws, shares
from twinlens.studies.examples import sample_examples
from twinlens.studies.ffn import claims
from twinlens.studies.ffn.comparison_summary import readings_table
from twinlens.studies.ffn.examples import EXAMPLE_COLUMNS, example_rows
from twinlens.studies.ffn.tables import KEY, Results, split_results
from twinlens.studies.ffn.uncertainty import uncertainty
from twinlens.studies.ffn.variants import BASELINES, LENS
from twinlens.studies.quantities import claims_table
from twinlens.tables.storing import stack_frames

HARMS = ["flipped", "probability_drop", "perplexity_rise", "log_perplexity_rise"]
HARMS += ["logit_drop", "direct_logit", "layers"]


def summarise(
    tuning_items: int, seed: int, examples: int, **tables: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """`tables` are the inputs of `summarise_ffn`, each with `model` and `dataset` columns."""
    return summarise_runs(split_results(**tables), tuning_items, seed, examples)


def summarise_runs(
    runs: dict[tuple[str, str], Results], tuning_items: int, seed: int, examples: int
) -> dict[str, pd.DataFrame]:
    """`runs` is keyed by model and dataset. Claims pool a model's datasets of one task."""
    parts: dict[str, list[pd.DataFrame]] = {}
    tested = []
    for (model, dataset), results in runs.items():
        auroc, gain = uncertainty(results.totals, tuning_items, seed)
        tested.append((model, dataset, [gain]))
        for name, table in (("uncertainty", auroc), *_tables(results)):
            names = pd.DataFrame({"model": model, "dataset": dataset}, index=table.index)
            parts.setdefault(name, []).append(pd.concat([names, table], axis=1))
        shown = example_rows(results).assign(model=model)
        parts.setdefault("examples", []).append(sample_examples(shown, examples, EXAMPLE_COLUMNS))

    pools: dict[tuple[str, str], dict[str, Results]] = {}
    for (model, dataset), results in runs.items():
        pools.setdefault((model, results.items["task"].iloc[0]), {})[dataset] = results
    for (model, task), own in pools.items():
        tables = (
            [getattr(results, part.name) for results in own.values()] for part in fields(Results)
        )
        pooled = Results(*map(stack_frames, tables))
        found = (
            claims.stage_order("F3", pooled)
            if task == "cloze"
            else claims.translation_claims(pooled)
        )
        tested.append((model, ", ".join(own), list(found)))
    parts["claims"] = [claims_table(tested)]
    return {name: stack_frames(own) for name, own in parts.items()}


def _tables(results: Results) -> Iterator[tuple[str, pd.DataFrame]]:
    totals = results.totals
    overall = {
        "accuracy": mean_draws(totals["correct"], totals["source"]),
        "accuracy_listed": mean_draws(totals["correct_listed"], totals["source"]),
        "ffn_share": claims.ffn_share(totals),
        "centred_ffn_share": claims.ffn_share(totals, "centred_"),
    }
    rows = [{"measure": name, **interval(draws, len(totals))} for name, draws in overall.items()]
    yield "overall", pd.DataFrame(rows)

    layers = results.layers.merge(totals[[*KEY, "source"]], on=KEY, validate="many_to_one")
    layers = layers.rename(columns={"contribution": "ffn"})
    yield "contributions", means(layers, ["layer"], ["attention", "ffn"], "source")

    staged = stack_frames(results.staged(name).assign(reading=name) for name in (LENS, *BASELINES))
    yield "stages", shares(staged, ["reading", "layer"], "stage", STAGES, "source")
    counts = stack_frames(
        results.stage_counts(name).assign(reading=name) for name in results.variants
    )
    measures = "layers", "present", "mean_layer"
    yield "stage_counts", means(counts, ["reading", "stage"], measures, "source")
    yield "similarity", _similarity(results)
    yield "adjacent", means(results.adjacent, ["layer"], ["critical", "random"], "source")
    yield "ablation", _ablation(results)
    yield "readings", readings_table(results.compared)


def _similarity(results: Results) -> pd.DataFrame:
    rows = results.subspaces.merge(results.correct, on=KEY, validate="many_to_one")
    wide = pd.DataFrame(rows["similarities"].tolist())
    table = means(pd.concat([rows, wide], axis=1), ["layer"], wide.columns, "source")
    return table.rename(columns={"measure": "other_layer"})


def _ablation(results: Results) -> pd.DataFrame:
    by = ["stage", "condition"]
    if results.ablation.empty:
        return pd.DataFrame(columns=[*by, "measure", *ESTIMATE])
    rows = results.ablation.merge(results.correct, on=KEY, validate="many_to_one")
    medians = [
        dict(zip(by, key, strict=True), measure="median_perplexity_rise")
        | interval(median_draws(own["perplexity_rise"], own["source"]), len(own))
        for key, own in rows.groupby(by)
    ]
    table = pd.concat([means(rows, by, HARMS, "source"), pd.DataFrame(medians)], ignore_index=True)
    return table[table["n"] > 0]
