"""Claims F1 to F7 on made-up results whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from twinlens.ffn.names import LATENT, SELF_EMPHASIS, SEMANTIC
from twinlens.studies.ffn import variants
from twinlens.studies.ffn.claims import Results, translation_claims, uncertainty
from twinlens.studies.quantities import claims_table
from twinlens.studies.scorecard import outcome

ITEMS = 200
ALL_THREE = [LATENT, LATENT, SEMANTIC, SEMANTIC, SELF_EMPHASIS]
EARLY = [LATENT, SEMANTIC, SEMANTIC, LATENT, SELF_EMPHASIS]
NO_MAPPING = [LATENT, LATENT, LATENT, LATENT, SELF_EMPHASIS]
NOTHING = [LATENT] * 5


def staged(mapped, emphasised=ITEMS):
    """The first `mapped` items have all three stages."""
    return (
        [EARLY if item % 2 else ALL_THREE for item in range(mapped)]
        + [NO_MAPPING] * (emphasised - mapped)
        + [NOTHING] * (ITEMS - emphasised)
    )


def claims(**changed):
    by_reading = {
        variants.LENS: staged(20),
        variants.SHUFFLED: staged(0, 10),
        variants.RANDOM_KEYS: staged(2, 50),
        variants.HALF_K: staged(16, 190),
        variants.DOUBLE_K: staged(80, 198),
    } | {getattr(variants, name): stages for name, stages in changed.items()}
    items = pd.DataFrame({"item": range(ITEMS), "logit": 10.0, "contribution": 7.5})
    items["source"], items["dataset"] = items["item"], ["first"] * 100 + ["second"] * 100
    layers = items.merge(pd.DataFrame({"layer": range(5)}), how="cross")
    layers = layers.assign(**{name: np.ravel(own) for name, own in by_reading.items() if own})
    stage = layers[variants.LENS]
    # Similarity to the next layer is 0.6 within Semantic Mapping, and 0.2 elsewhere.
    layers["critical"] = np.where((stage == SEMANTIC) & (stage.shift(-1) == SEMANTIC), 0.6, 0.2)
    harm = layers.assign(stage=stage, condition=variants.CRITICAL)
    harm = harm.drop_duplicates(["item", "stage"])
    every = harm["stage"].map({LATENT: 10, SEMANTIC: 2, SELF_EMPHASIS: 4})
    harm = harm.assign(flipped=harm["item"] % every == 0, log_perplexity_rise=1 / every)
    matched = harm[harm["item"] < 20].assign(condition=variants.MATCHED)
    harm = pd.concat([harm, matched.assign(flipped=matched["stage"] == SEMANTIC)])
    tested = [("m", "first, second", translation_claims(Results(items, layers, harm)))]
    return claims_table(tested).set_index("id")


def test_values_and_the_items_that_each_rests_on():
    found = claims()
    assert found.loc["F1", ["value", "n"]].tolist() == [0.75, ITEMS]
    latent_layer = (10 * 1 + 10 * 3 + 180 * 6) / (20 * 2 + 180 * 4)
    assert found.loc["F2", "value"].tolist() == pytest.approx(
        [2 - latent_layer, 2, 0.04, 0.19, 0.036, 0.15, 0]
    )
    assert found.loc["F2", "n"].tolist() == [20, 20, *[ITEMS] * 5]
    assert found.loc["F4", ["value", "n"]].tolist() == pytest.approx([0.4, 20])
    assert found.loc["F5", "value"].tolist() == pytest.approx([0.4, 0.25, 0.25, 1, 1, 0.25])
    assert found.loc["F5", "judged"].tolist() == [True] * 3 + [False] * 3
    assert found.loc["F5", ["n", "rests_on"]].to_numpy().tolist() == [[20, "first"]] * 6


def test_stages_in_order_are_not_enough_when_random_units_show_them_too():
    assert [outcome(row) for row in claims().loc["F2"].to_dict("records")] == ["holds"] * 7
    as_often = claims(RANDOM_KEYS=staged(40)).set_index("quantity")
    assert as_often.loc[f"rate of {SEMANTIC} minus its rate through random units", "high"] < 0


def test_f7_passes_and_fails_and_needs_twice_k():
    moves = claims().loc["F7"]
    assert moves["value"].tolist() == pytest.approx([0.02, 0.05, 0.3, 0.01])
    assert (moves["high"] < 0.1).tolist() == [True, True, False, True]
    assert moves["low"].iloc[2] > 0.1
    assert claims(DOUBLE_K=None).loc["F7", "reason"].iloc[2] == "double k could not be tried"


def test_few_items_with_a_stage_decide_nothing():
    found = claims(LENS=staged(4))
    assert found.loc["F4", "reason"] == "it rests on 4 items, fewer than 10"


@pytest.mark.parametrize(
    ("right", "reason"),
    [(2, "one side of it rests on"), (50, "no item varies on it")],
)
def test_f6_with_nothing_to_measure(right, reason):
    """The hybrid is the entropy itself here, which tells right from wrong without a fault."""
    items = pd.DataFrame({"source": range(100), "entropy": np.arange(100.0), "unmapped": True})
    items = items.assign(correct=items["source"] < right, margin=0, top_probability=0)
    table, gain = uncertainty(items, 1, 0)
    assert gain["reason"].startswith(reason)
    entropy = table.set_index("method").loc["entropy"]
    assert entropy["value"] == 1
    assert entropy["low"] < (0.2 if right == 2 else 0.95)
