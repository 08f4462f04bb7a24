"""One model and dataset's per-item tables, with the joins that summaries and claims share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from twinlens.ffn.names import SEMANTIC, STAGES
from twinlens.studies.ffn.variants import BLIND, ERASURE, LENS

KEY = ["dataset", "item"]


@dataclass
class Results:
    """Every table has `dataset` and `item` columns, so several datasets can be pooled."""

    items: pd.DataFrame
    layers: pd.DataFrame
    stages: pd.DataFrame
    subspaces: pd.DataFrame
    ablation: pd.DataFrame
    readings: pd.DataFrame
    compared: pd.DataFrame

    @cached_property
    def correct(self) -> pd.DataFrame:
        return self.items.loc[self.items["correct"], [*KEY, "source"]]

    @cached_property
    def variants(self) -> list[str]:
        """The span reading, its baselines and its other settings."""
        names = dict.fromkeys([LENS, *self.stages["reading"]])
        return [name for name in names if name not in (BLIND, ERASURE)]

    @cached_property
    def totals(self) -> pd.DataFrame:
        """Items, with their FFN contributions summed over layers and the flag I of Table 3."""
        sums = self.layers.groupby(KEY, as_index=False)[
            ["contribution", "centred_contribution"]
        ].sum()
        mapped = self.stages[(self.stages["reading"] == BLIND) & (self.stages["stage"] == SEMANTIC)]
        rows = self.items.merge(sums, on=KEY, validate="one_to_one")
        return rows.assign(unmapped=~rows.set_index(KEY).index.isin(mapped.set_index(KEY).index))

    def staged(self, reading: str) -> pd.DataFrame:
        """Every layer of every correct item. Its stage is missing where the FFN did not help."""
        own = self.stages.loc[self.stages["reading"] == reading, [*KEY, "layer", "stage"]]
        layers = self.layers[[*KEY, "layer"]].merge(self.correct, on=KEY, validate="many_to_one")
        return layers.merge(own, on=[*KEY, "layer"], how="left", validate="one_to_one")

    def stage_counts(self, reading: str) -> pd.DataFrame:
        """For each correct item and stage: the columns `layers`, `present` and `mean_layer`."""
        found = (
            self.staged(reading)
            .groupby([*KEY, "stage"])["layer"]
            .agg(layers="size", mean_layer="mean")
        )
        grid = self.correct.merge(pd.DataFrame({"stage": STAGES}), how="cross")
        rows = grid.merge(
            found.reset_index(), on=[*KEY, "stage"], how="left", validate="one_to_one"
        )
        rows = rows.fillna({"layers": 0})
        return rows.assign(present=rows["layers"] > 0)

    @cached_property
    def adjacent(self) -> pd.DataFrame:
        """Each layer's similarity to the next, with the stages of both."""
        rows = self.staged(LENS).merge(self.subspaces, on=[*KEY, "layer"], validate="one_to_one")
        rows = rows.sort_values([*KEY, "layer"])
        pairs = zip(rows["similarities"], rows["layer"], strict=True)
        rows["critical"] = [
            own[layer + 1] if layer + 1 < len(own) else np.nan for own, layer in pairs
        ]
        rows["next_stage"] = rows.groupby(KEY)["stage"].shift(-1)
        return rows.rename(columns={"random_next": "random"}).dropna(subset="critical")


def split_results(
    judged: pd.DataFrame,
    lens: pd.DataFrame,
    stages: pd.DataFrame,
    subspaces: pd.DataFrame,
    ablation: pd.DataFrame,
    readings: pd.DataFrame,
    compared: pd.DataFrame,
) -> dict[tuple[str, str], Results]:
    """Each model and dataset's rows."""
    subspaces = subspaces.reindex(columns=["model", *KEY, "layer", "similarities", "random_next"])
    subspaces = subspaces.astype({"dataset": str})  # it has no rows where no answer was right

    def rows_of(table: pd.DataFrame, model: str, dataset: str) -> pd.DataFrame:
        own = table[(table["model"] == model) & (table["dataset"] == dataset)]
        return own.drop(columns="model").reset_index(drop=True)

    layers = lens[["model", *KEY, "layer", "attention", "contribution", "centred_contribution"]]
    tables = judged, layers, stages, subspaces, ablation, readings, compared
    pairs = dict.fromkeys(zip(judged["model"], judged["dataset"], strict=True))
    return {pair: Results(*(rows_of(table, *pair) for table in tables)) for pair in pairs}
