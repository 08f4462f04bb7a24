"""One verdict for each claim, from its tests on several models and datasets, and the tally."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

HOLDS, PARTLY, FAILS, MIXED = "holds", "partly holds", "does not hold", "mixed"
INCONCLUSIVE, NOT_RUN = "inconclusive", "not run"
NOT_JUDGED = "not judged"  # the outcome of a quantity that is only given beside a test
ORIGINAL, STAND_IN = "the paper's model and data", "a stand-in"
PLURALS = {
    HOLDS: "hold",
    PARTLY: "partly hold",
    FAILS: "do not hold",
    MIXED: "are mixed",
    INCONCLUSIVE: "are inconclusive",
    NOT_RUN: "were not run",
}
SINGULARS = {MIXED: "is mixed", INCONCLUSIVE: "is inconclusive", NOT_RUN: "was not run"}


def overall(verdicts: Iterable[str]) -> str:
    """A claim holds only if it holds in every test, and is mixed if tests disagree."""
    found = set(verdicts) - {NOT_RUN}
    if not found:
        return NOT_RUN
    if HOLDS in found:
        return MIXED if FAILS in found else PARTLY if INCONCLUSIVE in found else HOLDS
    return FAILS if FAILS in found else INCONCLUSIVE


def is_tuned(claims: pd.DataFrame) -> pd.Series:
    """The rows that repeat a test under the tuned lens. No paper's claim is judged on them."""
    return claims["lens"] == "tuned"


def by_claim(claims: pd.DataFrame) -> dict[str, str]:
    """The verdict on each claim of the studies that bear on the papers."""
    judged = claims[~is_tuned(claims)]
    return {claim: overall(rows["verdict"]) for claim, rows in judged.groupby("id", sort=False)}


def tally(verdicts: Iterable[str]) -> str:
    """Such as "Of 3 claims, 2 hold and 1 is inconclusive."."""
    counts = Counter(verdicts)
    parts = [
        f"{counts[verdict]} {plural if counts[verdict] > 1 else SINGULARS.get(verdict, verdict)}"
        for verdict, plural in PLURALS.items()
        if counts[verdict]
    ]
    claims = "claim" if counts.total() == 1 else "claims"
    return f"Of {counts.total()} {claims}, {listed(parts)}."


def listed(parts: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last
