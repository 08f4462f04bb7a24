"""The logic study's results in sentences, for the report."""

from collections.abc import Iterator

import pandas as pd

from twinlens.studies.logic.categories import BOTH_LOCAL, ONE_LOCAL
from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, number, percent


def headlines(tables: Tables) -> Iterator[str]:
    """The trained model's own accuracy."""
    for dataset in ("validation", "short"):
        rows = tables["accuracy"].query("dataset == @dataset and measure == 'correct'")
        top = rows.loc[rows["layer"].idxmax()]
        yield f"The model solves {estimate(top, percent)} of the {dataset} formulas."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """Each claim's id, with a result of ours."""
    accuracy = _by_layer(tables["accuracy"], "validation", "measure")
    correct, chance = accuracy["correct"], percent(accuracy["chance"].iloc[0])
    early = ", ".join(map(percent, correct.iloc[:3]))
    top = f"The top layer gets {percent(correct.iloc[-1])} right"
    yield "D4", f"{top}. Layers 0 to 2 get {early}, where chance is {chance}."

    last = _by_layer(tables["changes"], "validation", "measure").tail(2)
    pruned = f"{percent(last['pruned'].mean())} of the last two layers' outputs are pruned"
    if last["pruned"].sum():
        removed = (last["removed"] * last["pruned"]).sum() / last["pruned"].sum()
        pruned += f", by {number(removed)} variables on average"
    yield "D5", f"{pruned}. The top layer spoils {percent(last['overthought'].iloc[-1])}."

    locality = _by_layer(tables["locality"], "T2", "locality")
    if 3 in locality.index:
        both, one = locality.loc[3, [BOTH_LOCAL, ONE_LOCAL]]
        shares = (
            f"{percent(both + one)} of the answers to T2 are wrong and local in at least one part"
        )
        yield "D6", f"At layer 3, {shares}, and {percent(both)} in both."


def _by_layer(table: pd.DataFrame, dataset: str, columns: str) -> pd.DataFrame:
    return table[table["dataset"] == dataset].pivot(index="layer", columns=columns, values="value")
