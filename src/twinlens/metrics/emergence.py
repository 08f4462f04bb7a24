"""Where along the encoder an answer emerges or is lost, and what leaving it early would cost."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.metrics.scoring import curve_columns, judged, place_columns, score

# Each event of an item, and the flag whose first layer it is.
EVENTS = {"settled": "settled", "first_right": "right_so_far", "lost": "lost"}


def emergence(
    table: pd.DataFrame,
    references: Any = None,
    metric: str = "chrf",
    *,
    language: str | None = None,
    right: float | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Follow each item of a DecoderLens table up the layers.

    It takes the arguments of `score`, and `right`: the score from which an output is right
    (by default chrF 50, BLEU 30, or an error rate of 0.1).

    Returns:
        A row for each item. `settled_layer`: from here on the output is the top layer's.
        `first_right_layer`: the lowest that is right. `lost_layer`: the first wrong one above
        that, and `spoiled` if there is one. `right`: whether the top layer is.
        With sub-layers, each `_layer` has a `_site`.
    """
    rows = judged(table, references, metric, language, right)
    return item_events(rows, curve_columns(rows, by))


def early_exit(
    table: pd.DataFrame,
    references: Any = None,
    metric: str = "chrf",
    *,
    language: str | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """`score`'s table with `work_saved`: the share of the encoder's arithmetic above each layer."""
    scores = score(table, references, metric, language=language, by=by)
    if "work_saved" in table:
        keys = [column for column in scores if column in table and column != "score"]
        saved = table.groupby(keys, as_index=False, dropna=False)["work_saved"].mean()
    elif "encoder_work" in table.attrs:
        keys, work = place_columns(table), pd.DataFrame(table.attrs["encoder_work"])
        saved = work.assign(work_saved=1 - work["share"]).drop_duplicates(keys, keep="last")
    else:
        raise TwinlensError(
            "This table does not say how much work each layer takes. Call early_exit on each "
            "table as decoder_lens or read_table returned it, and join the results."
        )
    exits = scores.merge(saved[[*keys, "work_saved"]], on=keys, validate="many_to_one")
    exits.attrs = scores.attrs
    return exits


def with_flags(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Rows that say whether they are `correct`, in order of depth, with three more flags.

    `settled`: this output and all above it are the top's. `right_so_far`: this layer or one
    below is right. `lost`: one below is right, and this one is not.
    """
    # Within a layer, "attention" sorts before "ffn", as it runs.
    rows = rows.sort_values(place_columns(rows), kind="stable", ignore_index=True)
    item = rows.groupby([*by, "item"], sort=False, dropna=False, observed=True).ngroup()
    is_tops = rows["output"] == rows["output"].groupby(item).transform("last")
    right_so_far = rows["correct"].groupby(item).cummax()
    return rows.assign(
        settled=is_tops[::-1].groupby(item).cummin(),
        right_so_far=right_so_far,
        lost=right_so_far & ~rows["correct"],
    )


def item_events(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The table of `emergence`, from rows that say whether they are `correct`."""
    rows, keys, places = with_flags(rows, by), [*by, "item"], place_columns(rows)
    items = rows.drop_duplicates(keys, keep="last")[[*keys, "correct"]]
    for event, flag in EVENTS.items():
        first = rows.loc[rows[flag], [*keys, *places]].drop_duplicates(keys)
        first = first.astype({"layer": "Int64"}).rename(columns={p: f"{event}_{p}" for p in places})
        items = items.merge(first, on=keys, how="left", validate="one_to_one")
    items = items.rename(columns={"correct": "right"}).assign(spoiled=items["lost_layer"].notna())
    return items.sort_values(keys, ignore_index=True)
