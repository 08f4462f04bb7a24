"""Each layer's stage, under every reading and control."""

import numpy as np
import pandas as pd

from twinlens.ffn.stages import Lexicon, stage_of
from twinlens.studies.ffn.variants import BLIND, ERASURE, LENS, SHUFFLED

VOTES_TRIED = 1, 2, 3


def label_stages(
    items: pd.DataFrame,
    layers: pd.DataFrame,
    readings: pd.DataFrame,
    entries: pd.DataFrame,
    min_votes: int,
    stage_rule: str,
    seed: int,
) -> pd.DataFrame:
    """A row for each reading of each layer whose FFN raised the logit: for erasure, the centred."""
    rows = readings.merge(layers, on=["item", "layer"], validate="many_to_one")
    raised = rows["centred_contribution"].where(rows["reading"] == ERASURE, rows["contribution"])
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
    items: pd.DataFrame, layers: pd.DataFrame, readings: pd.DataFrame, reading: str
) -> pd.DataFrame:
    """One reading of every layer, with all that `show` and `plot` need."""
    shown = readings[readings["reading"] == (ERASURE if reading == ERASURE else LENS)]
    rows = layers.merge(shown.drop(columns="reading"), on=["item", "layer"], validate="one_to_one")
    about = items.assign(prompt=items.get("chat_text", items["prompt"]))
    about = about.filter(["item", "prompt", "target", "target_text", "row"])
    rows = rows.merge(about, on="item", validate="many_to_one")
    return rows.sort_values(["item", "layer"], ignore_index=True)


def _others_words(items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each correct item with the next one's words, round a shuffled ring."""
    ring = items[items["correct"]].sample(frac=1, random_state=seed)
    ring = ring if len(ring) > 1 else items
    return ring[["source", "answer"]].assign(item=np.roll(ring["item"], 1))
