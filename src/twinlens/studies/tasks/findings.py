"""The tasks' results in sentences, for the report."""

from collections.abc import Iterator

import pandas as pd

from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, number, tuning_gain


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's own score on each task, how its lower layers do, and the models' differences."""
    for (task, model), rows in _whole_layers(tables["scores"]).groupby(
        ["dataset", "model"], sort=False
    ):
        raw = rows[rows["lens"] != "tuned"]
        top, middle = raw.iloc[-1], raw.iloc[len(raw) // 2]
        own = f"{model}, {task}: “{top['measure']}” is {estimate(top)} on {top['n']} items"
        if len(raw) < len(rows):
            yield f"{own}. The score {tuning_gain(rows)}."
        else:
            yield f"{own}, and {number(middle['value'])} halfway up, at layer {middle['layer']}."

    gaps = _whole_layers(tables["differences"]).query("lens != 'tuned'")
    for top in gaps.groupby(["dataset", "model"], sort=False).tail(1).to_dict("records"):
        pair = f"{top['model']} minus {top['baseline']}"
        yield f"{pair}, {top['dataset']}: {estimate(top)} at the top layer, on the same items."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """No paper has these tasks."""
    yield from ()


def _whole_layers(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[table["site"] != "attention"] if "site" in table else table
    return rows.sort_values("layer", kind="stable")
