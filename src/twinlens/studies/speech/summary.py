"""Error rates and output types by layer, and when each task emerges."""

import pandas as pd

from twinlens.metrics.bootstrap import ESTIMATE, interval, means, shares
from twinlens.studies.depth import depth_tables
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.fitting import RAW, fits_table
from twinlens.studies.quantities import claims_table
from twinlens.studies.speech.claims import emergence_draws, speech_claims
from twinlens.studies.speech.types import POOLED, RIGHT, TYPES

BY = ["model", "task", "language"]


def summarise(
    scores: pd.DataFrame, fits: pd.DataFrame, right: float, examples: int
) -> dict[str, pd.DataFrame]:
    """The paper's tables hold the raw lens alone. `tuned` sets both lenses side by side."""
    scores = scores.assign(
        clip=scores["language"] + " " + scores["item"].astype(str),
        capped=scores["error_rate"].clip(upper=1),
        dataset=scores["language"] + ", " + scores["task"],
        correct=scores["type"] == RIGHT,
    )
    rows = pd.concat([_pooled(scores), scores])
    raw = rows[rows["lens"] == RAW]
    by = ["lens", *BY, "metric", "layer"]
    errors = means(rows, by, ["error_rate", "capped"], "clip", bounded=["capped"])
    was_tuned = errors.groupby("model")["lens"].transform("nunique") == 2
    emergence = [
        [*key, *interval(emergence_draws(own), own["clip"].nunique()).values()]
        for key, own in raw.groupby(BY, sort=False)
    ]
    return depth_tables(scores, _quality(errors)) | {
        "errors": errors[errors["lens"] == RAW].drop(columns="lens"),
        "types": shares(raw, [*BY, "layer"], "type", TYPES, "clip"),
        "emergence": pd.DataFrame(emergence, columns=[*BY, *ESTIMATE]),
        "tuned": errors[was_tuned],
        "fits": fits_table(fits),
        "claims": claims_table(speech_claims(scores)),
        "examples": sample_examples(_examples(scores, right), examples),
    }


def _pooled(scores: pd.DataFrame) -> pd.DataFrame:
    """All languages as one. English into English is no translation, so it stays out."""
    rows = scores[(scores["task"] == "transcribe") | (scores["language"] != "en")]
    metrics = rows.groupby(["model", "task"])["metric"]
    names = metrics.transform(lambda own: " and ".join(sorted(set(own), reverse=True)))
    return rows.assign(language=POOLED, metric=names)


def _quality(errors: pd.DataFrame) -> pd.DataFrame:
    rows = errors[errors["measure"] == "capped"]
    dataset = rows["language"] + ", " + rows["task"]
    return rows.assign(dataset=dataset, measure=rows["metric"] + ", capped at 1")


def _examples(scores: pd.DataFrame, right: float) -> pd.DataFrame:
    return scores.assign(
        prompt=scores["path"],
        name=scores["path"],
        right=at_top_layer(scores, "correct", ["model", "lens", "task", "clip"]),
        label=scores["type"],
        score=scores["error_rate"],
        rule=scores["metric"] + f" of {right:g} or less",
    )
