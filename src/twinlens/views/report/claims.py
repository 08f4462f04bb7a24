"""Each claim as the report shows it: one verdict, its reason in a sentence, and its tests."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from twinlens.views import wording
from twinlens.views.report.verdicts import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_RUN,
    is_tuned,
    listed,
    overall,
)

SIDES = {">": "above {}", ">=": "at least {}", "<": "below {}", "<=": "at most {}"}
ON = {HOLDS: "Holds on", FAILS: "Does not hold on", INCONCLUSIVE: "Inconclusive on"}
ARE = {HOLDS: "are as claimed", FAILS: "go against it", INCONCLUSIVE: "are undecided"}
AGAINST = {
    HOLDS: "{} as claimed",
    FAILS: "where the claim needs it to be {}",
    INCONCLUSIVE: "too uncertain to tell whether it is {}",
}
MOST_NAMED = 3


def claim_views(
    claims: pd.DataFrame,
    texts: Mapping[str, Any],
    ours: list[tuple[str, str]],
    figures: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """For one study's rows of the claims table."""
    views = []
    for claim, rows in claims.groupby("id", sort=False):
        about = texts["claims"][claim]
        raw, tuned = rows[~is_tuned(rows)], rows[is_tuned(rows)]
        views.append(
            {
                "id": claim,
                "claim": about["claim"],
                "short": about["short"],
                "published": about["published"],
                "ours": [text for own, text in ours if own == claim],
                "figures": [own["number"] for own in figures if own["kind"] in about["figures"]],
                "departures": _distinct(raw["departures"].dropna().astype(str), "; "),
                "tuned": _judged(tuned) if set(tuned["verdict"]) - {NOT_RUN} else None,
                **_judged(raw),
            }
        )
    return views


def _judged(rows: pd.DataFrame) -> dict[str, Any]:
    run = rows[rows["verdict"] != NOT_RUN]
    tests = [
        {
            "where": f"{model}, {data}",
            "verdict": test["verdict"].iloc[0],
            "parts": [_part(row) for row in test.to_dict("records")],
        }
        for (model, data), test in run.groupby(["model", "data"], sort=False)
    ]
    return {"verdict": overall(rows["verdict"]), "reason": reason(rows), "tests": tests}


def _part(row: Mapping[str, Any]) -> dict[str, str]:
    items = wording.number(row["n"])
    return {
        "quantity": row["quantity"],
        "value": wording.number(row["value"]),
        "interval": wording.interval(row["low"], row["high"]),
        "needed": SIDES[row["side"]].format(wording.number(row["threshold"])),
        "items": f"{items} ({row['rests_on']})" if _text(row.get("rests_on")) else items,
        "outcome": row["outcome"],
        "reason": _text(row["reason"]),
    }


def reason(rows: pd.DataFrame) -> str:
    """Where the claim got which verdict, and the quantity that settles it."""
    run = rows[rows["verdict"] != NOT_RUN]
    if run.empty:
        return _sentence("; ".join(_distinct(rows["reason"].map(_text))) or "nothing tests it")
    apart = [column for column in ("model", "data") if run[column].nunique() > 1]
    places = run[apart].astype(str).agg(", ".join, axis=1) if apart else run["model"]
    sentences = []
    for verdict, opening in ON.items() if apart else ():
        if names := _distinct(places[run["verdict"] == verdict]):
            count = f"{len(names)} of {places.nunique()} tests"
            sentences.append(f"{opening} {listed(names) if len(names) <= MOST_NAMED else count}.")
    worst = next(own for own in (FAILS, INCONCLUSIVE, HOLDS) if (run["verdict"] == own).any())
    place = places[run["verdict"] == worst].iloc[0]
    why = _why(run[places == place], worst)
    return " ".join([*sentences, _sentence(f"on {place}, {why}" if apart else why)])


def _why(test: pd.DataFrame, verdict: str) -> str:
    """How many of a test's quantities give its verdict, and the first of them in full."""
    parts = [_part(row) for row in test.to_dict("records") if row["outcome"] == verdict]
    first = parts[0]
    if first["reason"]:
        found = f"“{first['quantity']}” cannot be judged, since {first['reason']}"
    else:
        found = f"“{first['quantity']}” is {first['value']} ({first['interval']})"
        found += f", {AGAINST[verdict].format(first['needed'])}"
    if len(parts) == 1:
        return found
    every = "both" if len(test) == 2 else f"all {len(test)}"
    count = every if len(parts) == len(test) else f"{len(parts)} of its {len(test)}"
    return f"{count} quantities {ARE[verdict]}. For one, {found}"


def _sentence(text: str) -> str:
    start = text.startswith("“")
    return f"{text[:start]}{text[start].upper()}{text[start + 1 :]}."


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else ""


def _distinct(cells: pd.Series, separator: str = "\n") -> list[str]:
    return list(dict.fromkeys(part for cell in cells for part in cell.split(separator) if part))
