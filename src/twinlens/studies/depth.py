"""What every DecoderLens study reports along the encoder: where answers settle, and early exits."""

import pandas as pd

from twinlens.metrics.bootstrap import ESTIMATE, means
from twinlens.metrics.emergence import item_events, with_flags
from twinlens.metrics.scoring import place_columns

CURVE = ["model", "dataset", "lens"]
FLAGS = {"settled": "settled", "right_so_far": "right so far", "lost": "lost"}


def depth_tables(rows: pd.DataFrame, quality: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The tables `by_item`, `settling` and `exits`.

    `rows` say whether each output is `correct`, and `quality` has each layer's `measure`.
    """
    places = [*CURVE, *place_columns(rows)]
    settling = means(with_flags(rows, CURVE), places, FLAGS).drop(columns="sd")
    saved = rows.dropna(subset="work_saved").groupby(places, as_index=False, dropna=False)
    exits = quality.merge(saved["work_saved"].mean(), on=places, validate="many_to_one")
    return {
        "by_item": item_events(rows, CURVE),
        "settling": settling.replace({"measure": FLAGS}).sort_values(CURVE, kind="stable"),
        "exits": exits[[*places, "work_saved", "measure", *ESTIMATE]],
    }
