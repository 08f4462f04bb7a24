"""COMET, from unbabel-comet. It runs in an environment of its own."""

import os
from pathlib import Path

import pandas as pd

TRIPLE = {"source": "src", "output": "mt", "reference": "ref"}


def comet_scores(rows: pd.DataFrame, folder: Path, *, on_gpu: bool) -> pd.DataFrame:
    """Layers often agree, so each distinct output is scored once."""
    # A checkpoint names its encoder by hub id, and would ask the hub for files that `fetch` has
    # already cached. The hub's client reads this switch when it is imported.
    os.environ["HF_HUB_OFFLINE"] = "1"
    from comet import load_from_checkpoint

    distinct = rows[list(TRIPLE)].drop_duplicates()
    model = load_from_checkpoint(str(folder / "checkpoints" / "model.ckpt"), local_files_only=True)
    samples = distinct.rename(columns=TRIPLE).to_dict("records")
    # Left to choose, Lightning falls back on the CPU without a word.
    device = {"gpus": int(on_gpu), "accelerator": "cuda" if on_gpu else "cpu"}
    scores = model.predict(
        samples, batch_size=32, num_workers=0, progress_bar=False, **device
    ).scores
    scored = rows.merge(distinct.assign(comet=scores), on=list(TRIPLE), validate="many_to_one")
    return scored[["item", "layer", "comet"]]
