"""How good each layer's outputs are, by a metric that the user names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.metrics.bootstrap import ESTIMATE, interval, sum_draws
from twinlens.metrics.named import METRICS, metric_for, share
from twinlens.metrics.names import CER, WER, metric_name
from twinlens.metrics.references import with_references

# Columns that tell the curves of one table apart.
CURVES = ("model", "dataset", "task", "lens")


def score(
    table: pd.DataFrame,
    references: Any = None,
    metric: str = "chrf",
    *,
    language: str | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Score a DecoderLens table at each layer, with a 95% interval over its items.

    Args:
        table: From `decoder_lens`. Several may be joined, with a `model` or `lens` column.
        references: One for each input, in order: a text, or a list of texts that are all right.
            With several tasks, a dict of such lists. By default, the table's `reference` column,
            or else those that `decoder_lens` was given.
        metric: exact, contains, chrf, bleu, wer or cer. The last four are corpus scores.
        language: Of the references. BLEU and WER need it where words have no spaces between.
        by: More columns of the table, whose groups are scored apart.

    Returns:
        A row for each layer: layer, score, low, high and count. The table's `site` comes too.
    """
    rows = judged(table, references, metric, language)
    curves = curve_columns(rows, by)
    scores = estimates(rows, [*curves, *place_columns(rows)])
    scores = scores.drop(columns="measure").rename(columns={"value": "score", "n": "count"})
    about = {key: table.attrs[key] for key in ("model", "revision") if key in table.attrs}
    settings = table.attrs.get("settings", {}) | {"metric": rows["metric"].iloc[0]}
    scores.attrs = about | {"lens": "score", "settings": settings}
    return scores


def judged(
    table: pd.DataFrame,
    references: Any,
    metric: str,
    language: str | None = None,
    right: float | None = None,
) -> pd.DataFrame:
    """Each row with the `metric`'s name, its `statistics`, its own `score`, and `correct`."""
    name = metric_name(metric)
    rows = with_references(table, references)
    texts = rows["references"].tolist()
    chosen = metric_for(name, language, texts)
    statistics = chosen.statistics(rows["output"].tolist(), texts, language)
    scores = chosen.own_scores(statistics)
    return rows.assign(
        metric=chosen.name,
        statistics=list(statistics),
        score=scores,
        correct=chosen.is_right(scores, right),
    )


def estimates(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Each group's score with its interval, from rows that have been `judged`."""
    found = []
    for key, own in rows.groupby(by, sort=False, dropna=False, observed=True):
        name, count = own["metric"].iloc[0], len(own)
        trials = None if name in ("BLEU", "chrF", WER, CER) else count
        found.append([*key, name, *interval(score_draws(own), count, trials).values()])
    return pd.DataFrame(found, columns=[*by, "measure", *ESTIMATE])


def score_draws(rows: pd.DataFrame) -> np.ndarray:
    """The score of one layer's rows, and of each resample of their items."""
    name = rows["metric"].iloc[0]
    totals = sum_draws(np.stack(rows["statistics"].tolist()), rows["item"])
    return METRICS[name].from_totals(totals) if name in METRICS else share(totals)


def place_columns(rows: pd.DataFrame) -> list[str]:
    """What says where in the encoder a row was read."""
    return ["layer", "site"] if "site" in rows else ["layer"]


def curve_columns(rows: pd.DataFrame, by: str | Sequence[str] = ()) -> list[str]:
    """The columns within whose groups an item has one row for each layer."""
    asked = [by] if isinstance(by, str) else list(by or ())
    if missing := [column for column in asked if column not in rows]:
        raise TwinlensError(f"The table has no column {missing[0]!r} to group by.")
    columns = list(dict.fromkeys([*(column for column in CURVES if column in rows), *asked]))
    if rows.duplicated([*columns, "item", *place_columns(rows)]).any():
        raise TwinlensError(
            "The table has several rows for one item and layer. "
            "Name the column that tells them apart in `by`."
        )
    return columns
