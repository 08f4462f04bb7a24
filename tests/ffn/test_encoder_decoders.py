"""The FFN Lens inside a decoder that has an encoder."""

import plain_ffn
import pytest
import tiny
import torch
from ffn_cases import assert_rows_equal

from twinlens import TwinlensError, ablate, decoder_lens, ffn_lens, logit_lens
from twinlens.decoder.contexts import read_contexts
from twinlens.models.model import Model
from twinlens.tables.inputs import as_inputs


def plain_states(model, layer, **inputs):
    """The encoder's states after a layer, through its final norm."""
    encoder = model.get_encoder()
    with torch.no_grad():
        output = encoder(**inputs, output_hidden_states=True)
        if layer is None:
            return output.last_hidden_state[0]
        norm = getattr(encoder, "final_layer_norm", None) or encoder.layer_norm
        return norm(output.hidden_states[layer])[0]


def assert_explains_the_output(pair, given, inputs, layer):
    model = pair[0]
    options = {"encoder_layer": layer, "max_new_tokens": 3, "positions": "all"}
    span = ffn_lens(pair, given, k=4, reading="span", centre=False, **options)
    erasure = ffn_lens(pair, given, k=4, reading="erasure", **options)
    logits = logit_lens(pair, given, **options)
    states, ids = plain_states(model, layer, **inputs), span.loc[0, "input_ids"]
    for position, rows in span.groupby("position"):
        seen, target = plain_ffn.Pass(model, ids, position, states), rows["target"].iloc[0]
        assert_rows_equal(rows, plain_ffn.ffn_lens(seen, 4, "gate", target, "span", False))
        expected = plain_ffn.ffn_lens(seen, 4, target=target, reading="erasure", centre=True)
        assert_rows_equal(erasure.loc[rows.index], expected)
        assert_rows_equal(logits.loc[rows.index], plain_ffn.logit_lens(seen, target))
        for row, own in zip(rows.itertuples(), seen.layers, strict=True):
            names = "EncDecAttention", "encoder_attn"
            write = own.at(next(c for c in own.calls if c.name.endswith(names)).output)
            cross = (write @ seen.direction(target)).item()
            assert row.cross_attention_contribution == pytest.approx(cross, abs=2e-3)

    loaded = Model(*pair)
    [context] = read_contexts(loaded, as_inputs([given]), encoder_layer=layer, max_new_tokens=3)
    assert span.query("layer == 0")["target"].tolist() == context.generated != []
    outputs = decoder_lens(pair, given, max_new_tokens=3)["output"]
    assert context.output == outputs.iloc[-1 if layer is None else layer]

    harm = ablate(pair, given, span.iloc[-1:]).iloc[0]
    ablated = [(span["layer"].max(), -1, -1, unit) for unit in span["units"].iloc[-1]]
    logits = plain_ffn.ablated_logits(model, ids, ablated, states)
    after = (logits - logits.mean())[span["target"].iloc[-1]]
    assert harm["logit_after"] == pytest.approx(after.item(), abs=2e-3)


@pytest.mark.parametrize("layer", [None, 1])
@pytest.mark.parametrize("name", tiny.PRE_NORM_ENCODER_DECODERS)
def test_text(name, layer):
    pair = tiny.encoder_decoder(name)
    inputs = {"input_ids": pair[1]("one: a", return_tensors="pt")["input_ids"]}
    assert_explains_the_output(pair, "one: a", inputs, layer)


def test_speech():
    pair, clip = tiny.whisper(), tiny.tone(1)
    inputs = pair[1](clip, sampling_rate=16_000, return_tensors="pt")
    assert_explains_the_output(pair, clip, inputs, 1)


def test_a_row_alone_says_which_encoder_layer_it_is_about():
    pair = tiny.encoder_decoder("t5/flan")
    rows = ffn_lens(pair, "abc", encoder_layer=1).tail(1)
    expected = ablate(pair, "abc", rows.drop(columns="encoder_layer"), encoder_layer=1)
    assert ablate(pair, "abc", rows.iloc[0])["logit_after"].equals(expected["logit_after"])
    on_top = ablate(pair, "abc", rows.drop(columns="encoder_layer"))
    assert not on_top["logit_after"].equals(expected["logit_after"])


def test_a_word_of_the_input_is_not_looked_for_in_the_output():
    with pytest.raises(TwinlensError, match="'cat' is in the input"):
        ffn_lens(tiny.encoder_decoder("t5/flan"), "a cat", positions="cat")


def test_by_default_the_first_output_token_is_explained():
    pair = tiny.encoder_decoder("t5/flan")
    every = ffn_lens(pair, ["a", "bc"], positions="all", max_new_tokens=3)
    assert_rows_equal(ffn_lens(pair, ["a", "bc"]), every[every["position"] == 0])
