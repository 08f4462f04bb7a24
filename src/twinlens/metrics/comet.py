"""COMET, from unbabel-comet. It runs in an environment of its own, so it imports nothing of ours.

As a program, it takes a model's folder, reads (source, output, reference) triples as JSON, and
prints their scores.
"""

import json
import os
import sys
from pathlib import Path

import pandas as pd

TRIPLE = {"source": "src", "output": "mt", "reference": "ref"}


def comet_scores(rows: pd.DataFrame, folder: Path, *, on_gpu: bool) -> pd.DataFrame:
    """Layers often agree, so each distinct output is scored once."""
    distinct = rows[list(TRIPLE)].drop_duplicates()
    scores = _predict(distinct, folder, on_gpu=on_gpu)
    scored = rows.merge(distinct.assign(comet=scores), on=list(TRIPLE), validate="many_to_one")
    return scored[["item", "layer", "comet"]]


def _predict(triples: pd.DataFrame, folder: Path, *, on_gpu: bool) -> list[float]:
    # A checkpoint names its encoder by hub id, and would ask the hub for files that are already
    # cached. The hub's client reads this switch when it is imported.
    os.environ["HF_HUB_OFFLINE"] = "1"
    # From this, Lightning takes itself for one of an allocation's tasks. It runs alone.
    os.environ.pop("SLURM_NTASKS", None)
    from comet import load_from_checkpoint

    model = load_from_checkpoint(str(folder / "checkpoints" / "model.ckpt"), local_files_only=True)
    samples = triples.rename(columns=TRIPLE).to_dict("records")
    # Left to choose, Lightning falls back on the CPU without a word.
    device = {"gpus": int(on_gpu), "accelerator": "cuda" if on_gpu else "cpu"}
    return model.predict(samples, batch_size=32, num_workers=0, progress_bar=False, **device).scores


if __name__ == "__main__":
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # so that a checkpoint can run no code
    import torch

    given = pd.DataFrame(json.load(sys.stdin), columns=list(TRIPLE))
    print(json.dumps(_predict(given, Path(sys.argv[1]), on_gpu=torch.cuda.is_available())))
