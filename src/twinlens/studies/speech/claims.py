"""The layer at which a task emerges, and the tests of claims D9 and D10."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from twinlens.metrics.bootstrap import difference, mean_draws
from twinlens.studies.fitting import RAW
from twinlens.studies.quantities import Quantity, not_run, quantity
from twinlens.studies.speech.types import EMPTY, ONE_WORD


def speech_claims(scores: pd.DataFrame) -> Iterator[tuple[str, str, list[Quantity]]]:
    """Each test with its model and languages. D9 is repeated under the tuned lens."""
    for (model, lens), rows in scores.groupby(["model", "lens"], sort=False):
        # English into English is no translation.
        foreign = rows[rows["language"] != "en"]
        both = foreign[foreign.groupby("clip")["task"].transform("nunique") == 2]
        yield model, _languages(both), [_later_translation(both) | {"lens": lens}]
        if lens == RAW:
            transcribed = rows[rows["task"] == "transcribe"]
            yield model, _languages(transcribed), [_silent_start(transcribed)]


def emergence_draws(rows: pd.DataFrame) -> np.ndarray:
    """The first layer to close half the gap from an error rate of 1 to the top layer's.

    Undefined where the top layer gets nothing right.
    """
    capped = rows.pivot(index="clip", columns="layer", values="capped")
    errors = mean_draws(capped, capped.index)
    closed = errors <= (1 + errors[:, -1:]) / 2
    return np.where(errors[:, -1] < 1, capped.columns.to_numpy()[closed.argmax(1)], np.nan)


def _later_translation(rows: pd.DataFrame) -> Quantity:
    if rows.empty:
        return not_run("D9", "no clip in a language other than English has a translation")
    draws = (emergence_draws(rows[rows["task"] == task]) for task in ("translate", "transcribe"))
    return quantity(
        "D9",
        "layer at which translation emerges minus transcription's",
        difference(*draws, paired=True),
        rows["clip"].nunique(),
        ">",
        0,
        varies=rows.groupby(["task", "layer"])["capped"].nunique().max() > 1,
        undefined="the top layer gets no word right in one of the tasks",
    )


def _silent_start(rows: pd.DataFrame) -> Quantity:
    early = rows[rows["layer"] <= rows["layer"].max() / 4]
    silent = mean_draws(early["type"].isin([EMPTY, ONE_WORD]), early["clip"])
    name = "empty or one-word transcriptions in the first quarter of layers"
    n = early["clip"].nunique()
    return quantity("D10", name, silent, n, ">", 0.5, trials=n)


def _languages(rows: pd.DataFrame) -> str:
    return ", ".join(rows["language"].unique())
