"""The jobs that all DecoderLens studies share: fitting a tuned lens, and decoding a shard."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import AutoConfig

from twinlens.decoder.lens import decoder_lens
from twinlens.decoder.tuning import TooLittleData, tune
from twinlens.errors import warn
from twinlens.models.hub import base_of_adapter
from twinlens.pipeline.job import Job
from twinlens.tables.parquet import read_batches

LENS_FILE = "lens.safetensors"


def has_encoder(job: Job) -> bool:
    """Whether this job's model is one for the DecoderLens."""
    folder = Path(job.model["folder"])
    whole_model = base_of_adapter(folder, job.config["allow_pickle"]) or folder
    return AutoConfig.from_pretrained(whole_model, trust_remote_code=False).is_encoder_decoder


def allow_unused_languages() -> None:
    """A direction is given to every model, and only some take it as tags. The rest need no word."""
    warnings.filterwarnings("ignore", "(source|target)_language has no effect")


def fit_lens(job: Job, inputs: Sequence[Any], **options: Any) -> None:
    """A lens that cannot be fitted leaves its folder empty, and the run goes on without it."""
    folder, status = Path(job.output.lens), "fitted"
    folder.mkdir(parents=True, exist_ok=True)
    if not has_encoder(job):
        status = "The model has no encoder."
    elif not inputs:
        status = "Every item is tested, so none is left to fit on."
    else:
        try:
            tune(job.model["folder"], inputs, **job.loading, **options).save(folder / LENS_FILE)
        except TooLittleData as error:
            status = str(error)
    if status != "fitted":
        warn(f"No tuned lens for {' on '.join(job.names.values())}. {status}")
    job.write("fit", pd.DataFrame([job.names | {"items": len(inputs), "status": status}]))


def decode_shard(
    job: Job, items: pd.DataFrame, inputs: Sequence[Any], keep: Sequence[str] = (), **options: Any
) -> None:
    """Write `outputs`, with the items' columns in `keep`, and `states` if the rule has them."""
    states, folder = job.output.get("states"), job.input.get("tuned")
    tuned = Path(folder, LENS_FILE) if folder else None
    if items.empty or (tuned and not tuned.exists()):
        job.write_empty()
        return
    options |= job.params.decoding | job.loading
    table = decoder_lens(job.model["folder"], inputs, save_states=states, tuned=tuned, **options)

    # The lens numbers items by their place in the shard.
    outputs = table.assign(
        **{name: items[name].to_numpy()[table["item"]] for name in ("item", *keep)}
    )
    job.write("outputs", outputs, lens="decoder_lens")
    if states:
        with job.writer("states") as append:
            for rows in read_batches(states, 10_000):
                append(rows.assign(item=items["item"].to_numpy()[rows["item"]]))
