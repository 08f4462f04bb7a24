"""COMET, from unbabel-comet. It runs in an environment of its own."""

from pathlib import Path

import pandas as pd
from comet import load_from_checkpoint

TRIPLE = {"source": "src", "output": "mt", "reference": "ref"}


def comet_scores(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Layers often agree, so each distinct output is scored once."""
    distinct = rows[list(TRIPLE)].drop_duplicates()
    model = load_from_checkpoint(str(folder / "checkpoints" / "model.ckpt"))
    samples = distinct.rename(columns=TRIPLE).to_dict("records")
    scores = model.predict(samples, batch_size=32, gpus=0, progress_bar=False).scores
    scored = rows.merge(distinct.assign(comet=scores), on=list(TRIPLE), validate="many_to_one")
    return scored[["item", "layer", "comet"]]
