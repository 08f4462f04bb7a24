"""Scores by layer for each task and model, by group too, and the models' paired differences."""

import pandas as pd

from twinlens.metrics.bootstrap import ESTIMATE, means
from twinlens.metrics.scoring import estimates, place_columns
from twinlens.studies.depth import CURVE, depth_tables
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.fitting import fits_table
from twinlens.studies.quantities import claims_table
from twinlens.studies.tasks.differences import differences
from twinlens.studies.tasks.kinds import FFN_LENS, FIRST_TOKEN, LOGIT_LENS
from twinlens.tables.storing import stack_frames

# Graded measures, which move before the output does.
SIGNALS = ["reference_logprob", "probability", "contribution", "centred_contribution"]
SHOWN_TOKENS = ["tokens", "rank", "probability", "contribution", "centred_contribution", "scores"]


def summarise(
    scores: pd.DataFrame, ffn: pd.DataFrame, fits: pd.DataFrame, examples: int
) -> dict[str, pd.DataFrame]:
    """A decoder-only model's `scores` come from the logit lens, and it has rows in `ffn` too."""
    scores = scores.assign(
        lens=scores["lens"].mask(scores["metric"] == FIRST_TOKEN, LOGIT_LENS),
        work_saved=scores.get("work_saved", float("nan")),
    )
    if "site" in scores:
        scores["site"] = scores["site"].fillna("ffn")  # the logit lens reads after a whole block
    ffn = ffn.assign(lens=FFN_LENS, **({"site": "ffn"} if "site" in scores else {}))
    places = [*CURVE, *place_columns(scores)]
    quality = estimates(scores, places)
    grouped = scores[scores["group"] != ""]
    return depth_tables(scores, quality) | {
        "scores": quality,
        "groups": estimates(grouped, [*CURVE, "group", *place_columns(scores)]),
        "differences": differences(scores),
        "signals": _signals(stack_frames([scores, ffn]), places),
        "fits": fits_table(fits),
        "claims": claims_table([]),
        "examples": _examples(scores, ffn, examples),
    }


def _signals(rows: pd.DataFrame, places: list[str]) -> pd.DataFrame:
    table = means(rows, places, [name for name in SIGNALS if name in rows])
    return table.loc[table["n"] > 0, [*places, "measure", *ESTIMATE]]


def _examples(scores: pd.DataFrame, ffn: pd.DataFrame, count: int) -> pd.DataFrame:
    key = ["model", "dataset", "item"]
    rows = scores.assign(right=at_top_layer(scores, "correct", [*key, "lens"]))
    if len(ffn):
        verdicts = rows[[*key, "right", "rule"]].drop_duplicates(key)
        explained = ffn.merge(verdicts, on=key, validate="many_to_one")
        rows = stack_frames([rows, explained.assign(output="")])
    rows = rows.assign(name=rows["prompt"], reference=rows["references"].map(" / ".join), label="")
    extra = ["group", *(name for name in SHOWN_TOKENS if len(ffn) and name in rows)]
    if len(ffn):
        rows["explained"] = rows["target_text"]
        extra.append("explained")
    return sample_examples(rows, count, tuple(extra))
