"""The translation study's results in sentences, for the report."""

from collections.abc import Iterator

from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, number, percent, tuning_gain


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's own quality, and what the tuned lens changes halfway up."""
    by = ["model", "dataset"]
    for (model, direction), rows in tables["quality"].query("measure == 'chrf'").groupby(by):
        top = rows.loc[rows["layer"].idxmax()]
        yield f"{model}, {direction}: chrF {estimate(top)} on {top['n']} sentences."
    if len(tables.get("tuned", ())):
        for (model, direction), rows in tables["tuned"].query("measure == 'chrf'").groupby(by):
            yield f"{model}, {direction}: chrF {tuning_gain(rows)}."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """Each claim's id, with a result of ours."""
    levels = tables["levels"]
    for (model, level), rows in levels.groupby(["model", "resource"], sort=False):
        scores = rows.pivot(index="layer", columns="measure", values="value")
        top = scores.index[-1]
        bleu = scores["bleu"]
        if bleu[top]:
            share = percent(bleu[top // 2] / bleu[top])
            yield "D7", f"{model}, {level}: layer {top // 2} has {share} of the top layer's BLEU."

        first, second = (
            number(own.mean()) for _, own in scores["delta_rep"].groupby(scores.index > top / 2)
        )
        ted = number(scores["delta_ted"].mean()) if "delta_ted" in scores else "not measured"
        repetition = f"ΔREP is {first} in the first half of the layers and {second} in the second"
        yield "D8", f"{model}, {level}: {repetition}. ΔTED is {ted}."
