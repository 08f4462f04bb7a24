"""Each layer's output against its item's references."""

import pandas as pd

from twinlens.metrics.scoring import judged
from twinlens.studies.tasks.kinds import FIRST_TOKEN
from twinlens.text.languages import has_spaces


def score(
    rows: pd.DataFrame,
    metric: str,
    right: float | None,
    language: str | None,
    task: str | None,
    target_language: str | None,
) -> pd.DataFrame:
    """`rows` are a DecoderLens's or a logit lens's, beside their items."""
    if "rank" in rows:
        return _first_tokens(rows)
    written_in = "en" if task == "translate" else target_language or language or _spoken(rows)
    return judged(rows, None, metric, written_in, right)


def _first_tokens(rows: pd.DataFrame) -> pd.DataFrame:
    correct = rows["rank"] == 1
    return rows.assign(
        output=rows["tokens"].str[0],
        metric=FIRST_TOKEN,
        statistics=[[int(hit), 1] for hit in correct],
        score=correct.astype(float),
        correct=correct,
        rule="the likeliest next token is the reference's first",
    )


def _spoken(rows: pd.DataFrame) -> str | None:
    """The clips' language, if all of them are scored alike."""
    languages = sorted(set(rows.get("spoken", ())) - {""})
    return languages[0] if len(set(map(has_spaces, languages))) == 1 else None
