"""Every layer of every item under both readings, for the explorer."""

import pandas as pd

from twinlens.studies.ffn.tables import KEY, Results
from twinlens.studies.ffn.variants import ERASURE, LENS, SPAN

EXAMPLE_COLUMNS = (
    *("tokens", "contribution", "source", "answer", "name", "rule", "explained", "reading"),
    *("scores", "centred_contribution", "attention_contribution"),
)
SHOWN = {LENS: SPAN, ERASURE: ERASURE}


def example_rows(results: Results) -> pd.DataFrame:
    place = [*KEY, "layer"]
    rows = results.readings.loc[results.readings["reading"].isin(SHOWN)]
    rows = rows[[*place, "reading", "tokens", "scores"]]
    rows = rows.merge(results.stages, on=[*place, "reading"], how="left", validate="one_to_one")
    rows = rows.merge(results.layers, on=place, validate="many_to_one")
    rows = rows.merge(results.items, on=KEY, validate="many_to_one")
    as_read = rows.get("chat_text", rows["prompt"])
    return rows.assign(
        name=rows["source"],
        prompt=as_read.fillna(rows["prompt"]),
        reference=rows["listed"].map(" / ".join),
        right=rows["correct"],
        rule="the whole answer is one of the word's known translations",
        output="",
        label=rows["stage"].fillna(""),
        explained=rows["target_text"],
        reading=rows["reading"].map(SHOWN),
        attention_contribution=rows["attention"],
    )
