"""Readings as tables."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from twinlens.decoder.encoder import EncoderSite
from twinlens.decoder.reader import Reader, Reading

COLUMNS = ["task", "layer", "site", "output", "truncated", "reference_logprob"]


def output_rows(reader: Reader, reading: Reading) -> Iterator[tuple[Any, ...]]:
    """One item's `COLUMNS`, for each task and site."""
    for task in sorted(reading.tokens):
        logprobs = reading.reference_logprobs.get(task, [math.nan] * len(reader.sites))
        for site, tokens, logprob in zip(reader.sites, reading.tokens[task], logprobs, strict=True):
            output = reader.inputs.tokenizer.decode(tokens, skip_special_tokens=True).strip()
            truncated = tokens[-1] not in reader.settings.end_tokens
            yield task, site.layer, site.name, output, truncated, logprob


def state_table(reading: Reading, sites: list[EncoderSite], *, sublayers: bool) -> pd.DataFrame:
    """One item's states, a row for each site and position."""
    positions = range(reading.states.shape[1])
    rows = [(reading.item, *site, position) for site in sites for position in positions]
    table = pd.DataFrame(rows, columns=["item", "layer", "site", "position"])
    table["state"] = list(reading.states.flatten(0, 1).float().cpu().numpy())
    return table if sublayers else table.drop(columns="site")
