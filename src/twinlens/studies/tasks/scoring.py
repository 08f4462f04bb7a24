"""Every model's answers against their items' references, by one metric."""

import pandas as pd
import regex

from twinlens.metrics.named import CONTAINS, EXACT, F1
from twinlens.metrics.scoring import judged, place_columns
from twinlens.studies.tasks.shards import ANSWER, INPUT, with_items

SHORT_ANSWERS = (EXACT, CONTAINS, F1)  # the metrics for them
WEIGHTS = ["reference_logprob", "contrast_logprob", "lead", "leads"]


def score(
    items: pd.DataFrame,
    outputs: pd.DataFrame,
    weighed: pd.DataFrame,
    metric: str,
    right: float | None,
    language: str | None,
    task: str | None,
    target_language: str | None,
) -> pd.DataFrame:
    """A row for each item and layer that wrote, with how likely the reference was there."""
    rows = with_items(items, outputs, INPUT)
    if "continues" in rows and rows.pop("continues").all():
        rows = _cut_to_answers(rows, to_clause=metric in SHORT_ANSWERS)
    written_in = "en" if task == "translate" else target_language or language
    rows = judged(rows, None, metric, written_in, right)
    place = ["item", *place_columns(rows)]
    weights = with_items(items, weighed, ANSWER).filter([*place, *WEIGHTS]).drop_duplicates(place)
    return rows.merge(weights, on=place, validate="one_to_one")


def answer_in(written: str, references: list[str], *, to_clause: bool) -> str:
    """A model with no chat template writes on. Its answer ends with its line, or with its clause.

    A sign that a reference holds ends nothing, as in "Washington, D.C.".
    """
    known = "".join(references)
    stops = ["\n" * (1 + ("\n" in known))]
    if to_clause:
        stops += [rf"\{sign}(?!\d)" for sign in ".,;!?。，" if sign not in known]
    return regex.split("|".join(stops), written.lstrip(), maxsplit=1)[0].strip()


def _cut_to_answers(rows: pd.DataFrame, *, to_clause: bool) -> pd.DataFrame:
    cases = zip(rows["output"], rows["references"], strict=True)
    rows = rows.assign(
        written=rows["output"], output=[answer_in(*case, to_clause=to_clause) for case in cases]
    )
    ran_to_the_cap = rows["output"] == rows["written"].str.strip()
    return rows.assign(truncated=rows["truncated"] & ran_to_the_cap)
