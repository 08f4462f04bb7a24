"""The DecoderLens on one shard of a study's items."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from twinlens.io.tables import read_batches
from twinlens.lenses.decoder.lens import decoder_lens
from twinlens.pipeline.job import Job


def decode_shard(job: Job, items: pd.DataFrame, inputs: Sequence[Any], **options: Any) -> None:
    states = job.output.get("states")
    if items.empty:
        job.write_all(dict.fromkeys(job.output.keys(), pd.DataFrame()))
        return
    outputs = decoder_lens(
        job.model["folder"],
        inputs,
        save_states=states,
        memory_gb=job.config["memory_gb"],
        **job.placement,
        **job.params.decoding,
        **options,
    )
    numbers = items["item"].to_numpy()
    job.write("outputs", outputs.assign(item=numbers[outputs["item"]]))
    if states:
        # The lens numbers items by their place in the shard.
        with job.writer("states") as append:
            for rows in read_batches(states, 10_000):
                append(rows.assign(item=numbers[rows["item"]]))
