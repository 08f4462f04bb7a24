"""One model and dataset's per-item tables, with the joins that summaries and claims share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from twinlens.io.tables import read_table
from twinlens.lenses.ffn.stage_names import SEMANTIC, STAGES
from twinlens.studies.ffn.variants import BLIND, LENS

KEY = ["dataset", "item"]


@dataclass
class Results:
    """Every table has `dataset` and `item` columns, so several datasets can be pooled."""

    items: pd.DataFrame
    layers: pd.DataFrame
    stages: pd.DataFrame
    subspaces: pd.DataFrame
    ablation: pd.DataFrame

    @cached_property
    def correct(self) -> pd.DataFrame:
        return self.items.loc[self.items["correct"], [*KEY, "source"]]

    @cached_property
    def readings(self) -> list[str]:
        return [name for name in dict.fromkeys([LENS, *self.stages["reading"]]) if name != BLIND]

    @cached_property
    def totals(self) -> pd.DataFrame:
        """Items, with their FFN contributions summed over layers and the flag I of Table 3."""
        sums = self.layers.groupby(KEY, as_index=False)[
            ["contribution", "centred_contribution"]
        ].sum()
        mapped = self.stages[(self.stages["reading"] == BLIND) & (self.stages["stage"] == SEMANTIC)]
        rows = self.items.merge(sums)
        return rows.assign(unmapped=~rows.set_index(KEY).index.isin(mapped.set_index(KEY).index))

    def staged(self, reading: str) -> pd.DataFrame:
        """Every layer of every correct item. Its stage is missing where the FFN did not help."""
        own = self.stages.loc[self.stages["reading"] == reading, [*KEY, "layer", "stage"]]
        return self.layers[[*KEY, "layer"]].merge(self.correct).merge(own, how="left")

    def stage_counts(self, reading: str) -> pd.DataFrame:
        """For each correct item and stage: the columns `layers`, `present` and `mean_layer`."""
        found = (
            self.staged(reading)
            .groupby([*KEY, "stage"])["layer"]
            .agg(layers="size", mean_layer="mean")
        )
        grid = self.correct.merge(pd.DataFrame({"stage": STAGES}), how="cross")
        rows = grid.merge(found.reset_index(), how="left").fillna({"layers": 0})
        return rows.assign(present=rows["layers"] > 0)

    @cached_property
    def adjacent(self) -> pd.DataFrame:
        """Each layer's similarity to the next, with the stages of both."""
        rows = self.staged(LENS).merge(self.subspaces).sort_values([*KEY, "layer"])
        pairs = zip(rows["similarities"], rows["layer"], strict=True)
        rows["critical"] = [
            own[layer + 1] if layer + 1 < len(own) else np.nan for own, layer in pairs
        ]
        rows["next_stage"] = rows.groupby(KEY)["stage"].shift(-1)
        return rows.rename(columns={"random_next": "random"}).dropna(subset="critical")


def read_results(files: Mapping[str, list[str]], model: str, dataset: str) -> Results:
    """Pick one model and dataset's files, which lie in a folder named after both."""

    def read(name: str) -> pd.DataFrame:
        own = [path for path in files[name] if Path(path).parts[-3:-1] == (model, dataset)]
        return read_table(own).assign(dataset=dataset)

    subspaces = read("subspaces").reindex(columns=[*KEY, "layer", "similarities", "random_next"])
    return Results(read("judged"), read("lens"), read("stages"), subspaces, read("ablation"))
