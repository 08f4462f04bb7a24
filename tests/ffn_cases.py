"""What the tests of the FFN Lens and its relatives share."""

import numpy as np
import pandas as pd
import plain_ffn

from twinlens import ffn_lens

# They share a start, differ in length, and lie on both sides of a sliding window of 20.
PROMPTS = ["one: a", "one: bcd efg", "one: hi", "one: a long prompt, well past the window"]
READINGS = ("span", "erasure", "weighted")
EXACT = ("target", "units", "token_ids", "experts", "rank")
CLOSE = ("contribution", "centred_contribution", "unit_contributions", "scores", "probability")


def assert_rows_equal(found, expected, tolerance=2e-3):
    expected = pd.DataFrame(expected)
    assert len(found) == len(expected) > 0
    assert set(expected) & {*EXACT, *CLOSE} - set(found) <= {"experts"}  # which a dense FFN lacks
    for column in set(EXACT) & set(found) & set(expected):
        assert found[column].tolist() == expected[column].tolist(), column
    for column in set(CLOSE) & set(found) & set(expected):
        ours, plain = found[column].tolist(), expected[column].tolist()
        np.testing.assert_allclose(ours, plain, rtol=tolerance, atol=tolerance, err_msg=column)
    if "all_attention" in expected:
        attention = found["attention_contribution"] + found.get("cross_attention_contribution", 0)
        np.testing.assert_allclose(attention, expected["all_attention"], atol=tolerance)


def assert_matches_plain(pair, prompts, plain_model=None, **options):
    """Every reading of a batch, against the plain lens on each prompt alone."""
    model, tokenizer = pair
    tables = {name: ffn_lens(pair, prompts, k=4, reading=name, **options) for name in READINGS}
    for item, prompt in enumerate(prompts):
        seen = plain_ffn.Pass(plain_model or model, tokenizer(prompt)["input_ids"])
        for name, table in tables.items():
            expected = plain_ffn.ffn_lens(seen, 4, reading=name, centre=True)
            assert_rows_equal(table[table["item"] == item], expected)
