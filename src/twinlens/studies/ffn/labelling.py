"""Each layer's stage, under every reading and control."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from twinlens.ffn.stages import Lexicon, stage_of
from twinlens.studies.ffn.variants import BLIND, ERASURE, LENS, SHOWN, SHUFFLED, SPAN, WEIGHTED

VOTES_TRIED = 1, 2, 3
# What is read of the extracted layers, without their large columns.
ADDED = ["item", "layer", "attention", "centred_attention", "contribution", "centred_contribution"]


def label_stages(
    items: pd.DataFrame,
    layers: pd.DataFrame,
    readings: pd.DataFrame,
    entries: pd.DataFrame,
    min_votes: int,
    stage_rule: str,
    seed: int,
) -> pd.DataFrame:
    """A row for each reading of each layer whose FFN raised the logit: for ours, the centred."""
    rows = readings.merge(layers, on=["item", "layer"], validate="many_to_one")
    is_ours = rows["reading"].isin([ERASURE, WEIGHTED])
    raised = rows["centred_contribution"].where(is_ours, rows["contribution"])
    rows = rows.loc[raised > 0, ["item", "layer", "reading", "tokens"]]
    rows = rows.merge(
        items[["item", "source", "answer", "correct"]], on="item", validate="many_to_one"
    )
    lexicon = Lexicon(entries)

    def labelled(
        rows: pd.DataFrame, known: Lexicon = lexicon, votes: int = min_votes
    ) -> pd.DataFrame:
        cases = zip(rows["tokens"], rows["source"], rows["answer"], strict=True)
        return rows.assign(stage=[stage_of(*case, known, votes, stage_rule) for case in cases])

    main = rows[rows["reading"] == LENS]
    correct = main[main["correct"]]
    others = correct.drop(columns=["source", "answer"])
    others = others.merge(_others_words(items, seed), on="item", validate="many_to_one")
    blind = lexicon.without(items["language"].iloc[0])
    tables = [
        labelled(rows),
        labelled(others).assign(reading=SHUFFLED),
        labelled(main, blind).assign(reading=BLIND),
        *(
            labelled(correct, votes=votes).assign(reading=f"min_votes={votes}")
            for votes in VOTES_TRIED
            if votes != min_votes
        ),
    ]
    stages = pd.concat(tables)[["item", "layer", "reading", "stage"]].astype({"stage": str})
    return stages.sort_values(["item", "layer"], kind="stable", ignore_index=True)


def label_compared(
    compared: pd.DataFrame,
    items: pd.DataFrame,
    layers: pd.DataFrame,
    entries: pd.DataFrame,
    min_votes: int,
    stage_rule: str,
) -> pd.DataFrame:
    """The comparison's rows with their stages. All readings are labelled in the same layers."""
    if compared.empty:
        return compared
    rows = compared.merge(layers, on=["item", "layer"], validate="many_to_one")
    rows = rows.merge(items[["item", "source", "answer"]], on="item", validate="many_to_one")
    lexicon = Lexicon(entries)
    cases = zip(rows["tokens"], rows["source"], rows["answer"], strict=True)
    stages = pd.Series(
        [stage_of(*case, lexicon, min_votes, stage_rule) for case in cases], dtype="str"
    )
    return compared.assign(stage=stages.where(rows["centred_contribution"] > 0))


def lens_table(
    items: pd.DataFrame, layers: pd.DataFrame, readings: pd.DataFrame, names: Collection[str]
) -> pd.DataFrame:
    """The named readings of every layer, in the columns that `ffn_lens` gives them."""
    rows = readings.assign(reading=readings["reading"].map(SHOWN))
    rows = rows[rows["reading"].isin(names)]
    rows = layers.merge(rows, on=["item", "layer"], validate="one_to_many")
    centred = rows["reading"] != SPAN
    rows = rows.assign(
        centred=centred,
        contribution=rows["contribution"].mask(centred, rows["centred_contribution"]),
        attention_contribution=rows["attention"].mask(centred, rows.pop("centred_attention")),
    )
    about = items.assign(prompt=items.get("chat_text", items["prompt"]))
    about = about.filter(["item", "prompt", "target", "target_text", "row"])
    rows = rows.merge(about, on="item", validate="many_to_one")
    return rows.sort_values(["item", "layer"], ignore_index=True)


def _others_words(items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each correct item with the next one's words, round a shuffled ring."""
    ring = items[items["correct"]].sample(frac=1, random_state=seed)
    ring = ring if len(ring) > 1 else items
    return ring[["source", "answer"]].assign(item=np.roll(ring["item"], 1))
