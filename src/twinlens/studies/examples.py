"""A sample of items with all their layers, in one shape for every study."""

import pandas as pd

from twinlens.tables.parquet import stack_frames

COLUMNS = ["model", "dataset", "item", "prompt", "reference", "right", "layer", "output", "label"]
# These come along where a study has them.
OPTIONAL = ["name", "lens", "site", "truncated", "score", "metric", "rule", "reference_logprob"]


def sample_examples(
    rows: pd.DataFrame, count: int, extra: tuple[str, ...] = (), always: pd.Series | None = None
) -> pd.DataFrame:
    """Up to `count` items of each model and dataset. `out_of` says how many there were."""
    columns = [*COLUMNS, *extra, *(name for name in OPTIONAL if name in rows and name not in extra)]
    samples = []
    for _, group in rows.groupby(["model", "dataset"], sort=False):
        items = group["item"].drop_duplicates().sample(frac=1, random_state=0)
        favoured = items[:0] if always is None else group.loc[always[group.index], "item"]
        chosen = pd.concat([favoured, items]).drop_duplicates().head(count)
        sample = group[group["item"].isin(chosen)].sort_values(["item", "layer"], kind="stable")
        samples.append(sample[columns].assign(out_of=len(items)))
    return stack_frames(samples)


def at_top_layer(rows: pd.DataFrame, column: str, by: list[str]) -> pd.Series:
    """Each row's item's value at its top layer."""
    return rows.sort_values("layer", kind="stable").groupby(by)[column].transform("last")
