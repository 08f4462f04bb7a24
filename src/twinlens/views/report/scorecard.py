"""A verdict on each of the papers' claims, for each model that it was tested on."""

import operator
import re
from typing import Any

import pandas as pd

from twinlens.views.report.texts import CLAIMS, STUDIES

HOLDS, FAILS, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "inconclusive", "not run"
SIDES = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
COLUMNS = [
    "id",
    "verdict",
    "claim",
    "published",
    "model",
    "data",
    "quantity",
    "value",
    "low",
    "high",
]
COLUMNS += ["n", "side", "threshold", "departures"]

STUDY_OF = {claim: name for name, study in STUDIES.items() for claim in study["claims"]}


def scorecard(quantities: pd.DataFrame, config: dict[str, Any]) -> pd.DataFrame:
    """A row for each quantity, with the verdict of the whole test that it is part of."""
    rows = []
    for claim, about in CLAIMS.items():
        named = {"id": claim, "claim": about["claim"], "published": about["published"]}
        own = quantities[quantities["id"] == claim] if len(quantities) else quantities
        if own.empty:
            rows.append(named | {"verdict": NOT_RUN})
            continue
        for (model, _), test in own.groupby(["model", "data"], sort=False):
            judged = {
                "verdict": verdict(test),
                "departures": "; ".join(_departures(claim, model, config)),
            }
            rows += [row | named | judged for row in test.to_dict("records")]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"n": "Int64"})


def verdict(test: pd.DataFrame) -> str:
    """Holds if every interval is on the claimed side; fails if one is wholly on the other."""
    ends = [
        [SIDES[row.side](end, row.threshold) for end in (row.low, row.high) if pd.notna(end)]
        for row in test.itertuples()
    ]
    if [False, False] in ends:
        return FAILS
    return HOLDS if all(both == [True, True] for both in ends) else INCONCLUSIVE


def _departures(claim: str, model: str, config: dict[str, Any]) -> list[str]:
    """Where the model or the data is not the paper's."""
    study = STUDY_OF[claim]
    settings = config[study]
    if study == "logic":
        budget = settings["formulas"] * settings["training"]["epochs"]
        found = {
            "less training": budget < 800_000 * 128,
            "generated formulas": settings["data"] == "generate",
            "shorter formulas": settings["longest"] < 35 or settings["size_decay"] < 1,
        }
    else:
        papers = CLAIMS[claim].get("models", STUDIES[study]["models"])
        dataset = {"ffn": "muse", "translation": "flores"}.get(study, study)
        chosen = config["mirror"] or config["datasets"].get(dataset, {}).get("source")
        found = {
            "another model": not re.search(papers, config["models"][model]["id"]),
            "packaged samples": config["samples"] and not chosen and study != "capitals",
            "your own data": bool(settings.get("files")),
            "clips from a local source": study == "speech" and bool(chosen),
            "cloze items from WordNet": claim == "F3" and bool(settings["cloze"]),
        }
    return [name for name, applies in found.items() if applies]
