"""The capitals study's results in sentences, for the report."""

from collections.abc import Iterator

from twinlens.studies.capitals.items import CAPITALISED, LOWER_CASE
from twinlens.studies.capitals.types import REPETITION
from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, percent


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's own accuracy."""
    for (model, casing), rows in tables["accuracy"].groupby(["model", "casing"], sort=False):
        top = rows.loc[rows["layer"].idxmax()]
        yield f"{model}, {casing}: {estimate(top, percent)} of {top['n']} capitals are right."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """Each claim's id, with a result of ours."""
    for (model, casing), rows in tables["accuracy"].groupby(["model", "casing"], sort=False):
        accuracy = rows.set_index("layer")["value"].sort_index()
        best = accuracy.iloc[:-1].idxmax()
        inner = f"the best inner layer ({best}) gets {percent(accuracy[best])} right"
        yield "D1", f"{model}, {casing}: {inner}, and the top {percent(accuracy.iloc[-1])}."

    for model, rows in tables["splits"].groupby("model", sort=False):
        split = rows.set_index("casing")["count"]
        lower = f"{split[LOWER_CASE]} of {rows['n'].max()} names are split in lower case"
        yield "D2", f"{model}: {lower}, against {split[CAPITALISED]} when capitalised."

    responses = tables["responses"][tables["responses"]["casing"] == CAPITALISED]
    for model, rows in responses.groupby("model", sort=False):
        commonest = rows.loc[rows.groupby("layer")["value"].idxmax(), "response"]
        count = f"{(commonest == REPETITION).sum()} of {len(commonest)} layers"
        yield "D3", f"{model}: repeating the question is the commonest response in {count}."
