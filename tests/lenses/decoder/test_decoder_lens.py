import numpy as np
import pandas as pd
import plain_decoder
import pytest
import soundfile
import tiny
import torch

from twinlens import TwinlensError, decoder_lens
from twinlens.lenses.decoder import families, lens, states

TEXTS = ["a short one", "another, which is a good deal longer", "x", "and a fourth"]
CLIPS = [tiny.tone(0.5), tiny.tone(2, 200)]


def expected_rows(model, tokenizer, features, prefix, cap):
    return [
        [tokenizer.decode(tokens, skip_special_tokens=True).strip(), truncated]
        for tokens, truncated in plain_decoder.decoder_lens(model, features, prefix, cap)
    ]


def assert_matches_plain(pair, texts, prefix, **options):
    table = decoder_lens(pair, texts, max_new_tokens=10, **options)
    features = [pair[1](text, return_tensors="pt")["input_ids"] for text in texts]
    expected = [row for ids in features for row in expected_rows(*pair, ids, prefix, 10)]
    assert table[["output", "truncated"]].to_numpy().tolist() == expected
    return table


def test_every_family_has_a_test_model():
    tested = {name.split("/")[0] for name in tiny.ENCODER_DECODERS} | {"whisper", "twinlens-logic"}
    assert tested == families.FAMILIES.keys()


@pytest.mark.parametrize("name", tiny.ENCODER_DECODERS)
def test_a_batch_matches_the_plain_lens_on_each_item_alone(name):
    table = assert_matches_plain(tiny.encoder_decoder(name), TEXTS, [1])
    assert list(table) == ["item", "layer", "output", "truncated"]
    assert table["output"].nunique() > 1


@pytest.mark.parametrize("name", ["t5/flan", "bart"])
def test_a_batch_that_is_encoded_in_pieces(name, monkeypatch):
    monkeypatch.setattr(states, "CPU_POSITIONS", 80)
    assert_matches_plain(tiny.encoder_decoder(name), TEXTS, [1])


def test_rows_that_end_at_different_times():
    table = assert_matches_plain(
        tiny.encoder_decoder("t5/flan"), [f"{n} {n * n}" * n for n in range(1, 7)], [1]
    )
    assert table["truncated"].nunique() == 2
    assert table["output"].str.len().nunique() > 4


def test_the_logic_model_goes_through_the_same_lens(tmp_path):
    pair = tiny.logic()
    table = assert_matches_plain(pair, ["& ! a | b c", "xor a b"], [1])
    saved = decoder_lens(tiny.save(pair, tmp_path), ["&!a|bc", "^ab"], max_new_tokens=10)
    pd.testing.assert_frame_equal(saved, table)
    with pytest.raises(TwinlensError, match="36 symbols"):
        decoder_lens(pair, "! " * 35 + "a")
    with pytest.raises(TwinlensError, match="not a formula"):
        decoder_lens(pair, "a and b")


def test_whisper_forces_language_and_task_and_shares_one_encoder_pass():
    model, processor = tiny.whisper()
    encoded = []
    hook = model.get_encoder().register_forward_hook(lambda _, x, __: encoded.extend(x[0]))
    options = {"language": ["fr", "Japanese"], "task": ["transcribe", "translate"]}
    table = decoder_lens((model, processor), CLIPS, max_new_tokens=6, **options)
    hook.remove()
    assert len(encoded) == len(CLIPS)
    expected = []
    for clip, language in zip(CLIPS, ["fr", "ja"], strict=True):
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        for task in options["task"]:
            tags = [f"<|{tag}|>" for tag in ("startoftranscript", language, task, "notimestamps")]
            expected += expected_rows(
                model, processor, features, processor.tokenizer.convert_tokens_to_ids(tags), 6
            )
    assert table[["output", "truncated"]].to_numpy().tolist() == expected


def test_a_file_reads_like_its_samples_and_long_clips_are_refused(tmp_path):
    pair = tiny.whisper()
    soundfile.write(tmp_path / "clip.wav", CLIPS[0], 16_000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", tiny.tone(31), 16_000)
    from_file = decoder_lens(pair, tmp_path / "clip.wav", max_new_tokens=4)
    pd.testing.assert_frame_equal(from_file, decoder_lens(pair, CLIPS[0], max_new_tokens=4))
    with pytest.raises(TwinlensError, match=r"long.wav lasts 31.0 s"):
        decoder_lens(pair, [tmp_path / "clip.wav", tmp_path / "long.wav"])
    with pytest.raises(TwinlensError, match="no language 'xh'"):
        decoder_lens(pair, CLIPS, language="xh")


@pytest.mark.parametrize(
    ("target", "tag"), [("fra_Latn",) * 2, ("French", "fra_Latn"), ("zh", "zho_Hans")]
)
def test_nllb_gets_its_tags(target, tag):
    model, tokenizer = tiny.nllb()
    table = decoder_lens(
        (model, tokenizer), "a b", source_language="it", target_language=target, max_new_tokens=6
    )
    assert tokenizer.src_lang == "eng_Latn"
    ids = tokenizer.convert_tokens_to_ids(["ita_Latn", "▁", "a", "▁", "b", "</s>"])
    expected = expected_rows(
        model, tokenizer, torch.tensor([ids]), [2, tokenizer.convert_tokens_to_ids(tag)], 6
    )
    assert table[["output", "truncated"]].to_numpy().tolist() == expected


def test_an_unknown_tag_is_refused_with_the_nearest():
    with pytest.raises(TwinlensError, match=r"no language 'fra_Latin'. Did you mean 'fra_Latn'"):
        decoder_lens(tiny.nllb(), "a", target_language="fra_Latin")
    with pytest.raises(TwinlensError, match="needs a target language"):
        decoder_lens(tiny.nllb(), "a")


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", ["t5", "bart"])
def test_the_top_layer_is_generate_without_the_checkpoints_repetition_controls(name, beams):
    model, tokenizer = tiny.encoder_decoder(name)
    options = {"max_new_tokens": 8, "num_beams": beams}
    own = [model.generate(**tokenizer(text, return_tensors="pt"), **options)[0] for text in TEXTS]
    model.generation_config.update(no_repeat_ngram_size=1, repetition_penalty=5.0, min_length=6)
    table = decoder_lens((model, tokenizer), TEXTS, **options)
    top = table.loc[table["layer"] == table["layer"].max(), "output"]
    assert top.tolist() == [
        text.strip() for text in tokenizer.batch_decode(own, skip_special_tokens=True)
    ]
    assert model.generation_config.no_repeat_ngram_size == 1


def test_chosen_layers_batch_size_and_saved_states(tmp_path):
    model, tokenizer = tiny.encoder_decoder("t5")
    whole = decoder_lens((model, tokenizer), TEXTS, max_new_tokens=8)
    options = {"layers": [3, 1], "batch_size": 3, "save_states": tmp_path / "states.parquet"}
    some = decoder_lens((model, tokenizer), TEXTS, max_new_tokens=8, **options)
    pd.testing.assert_frame_equal(some, whole[whole["layer"].isin([1, 3])].reset_index(drop=True))
    states = pd.read_parquet(tmp_path / "states.parquet").query("item == 0 and layer == 3")
    own = model.encoder(tokenizer(TEXTS[0], return_tensors="pt")["input_ids"]).last_hidden_state[0]
    assert np.allclose(np.stack(states["state"]), own.detach(), atol=1e-4)


def test_dropping_finished_rows_leaves_saved_speech_states_alone(tmp_path):
    model, processor = tiny.whisper()
    decoder_lens((model, processor), CLIPS, max_new_tokens=12, save_states=tmp_path / "s.parquet")
    saved = pd.read_parquet(tmp_path / "s.parquet")
    features = processor(CLIPS, sampling_rate=16_000, return_tensors="pt").input_features
    encoder = model.get_encoder()
    *inner, top = encoder(features, output_hidden_states=True).hidden_states
    expected = torch.stack([*map(encoder.layer_norm, inner), top], 1).flatten(0, 2)
    assert np.allclose(np.stack(saved["state"]), expected.detach(), atol=1e-4)


def test_running_out_of_memory_halves_the_batch_and_loses_nothing(monkeypatch):
    pair, sizes, real = tiny.encoder_decoder("t5"), [], lens.greedy
    expected = decoder_lens(pair, TEXTS, max_new_tokens=8)

    def cramped(parts, states, *rest):
        sizes.append(len(states) // 4)
        if sizes[-1] > 1:
            raise torch.OutOfMemoryError
        return real(parts, states, *rest)

    monkeypatch.setattr(lens, "greedy", cramped)
    pd.testing.assert_frame_equal(decoder_lens(pair, TEXTS, max_new_tokens=8), expected)
    assert sizes == [4, 2, 1, 1, 1, 1]


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_a_model_that_differs_from_its_family_is_refused(part):
    model, tokenizer = tiny.encoder_decoder("bart")

    def rescale(_, __, output):
        output["last_hidden_state"] = 1.1 * output["last_hidden_state"]

    getattr(model.model, part).register_forward_hook(rescale)
    with pytest.raises(TwinlensError, match=r"\(bart\) fails the DecoderLens self-check"):
        decoder_lens((model, tokenizer), "a")


def test_overflow_stops_the_run():
    model, tokenizer = tiny.encoder_decoder("t5")
    model.encoder.final_layer_norm.weight.data *= 1e5
    with pytest.raises(TwinlensError, match=r"not finite in torch.float16"):
        decoder_lens((model, tokenizer), "a", dtype="float16")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["a", "x" * 300], {}, "Input 1 has 301 tokens, and this model reads at most 256"),
        ("a", {"layers": [3]}, "layers 0 to 2"),
        ("a", {"max_new_tokens": 300}, "at most 255 new tokens"),
        (["a", ""], {}, "Input 1 is empty"),
        ([], {}, "no inputs"),
    ],
)
def test_bad_input_is_named(inputs, options, message):
    with pytest.raises(TwinlensError, match=message):
        decoder_lens(tiny.encoder_decoder("bart"), inputs, **options)


def test_a_decoder_only_model_is_sent_to_the_other_lens():
    with pytest.raises(TwinlensError, match="use the FFN Lens"):
        decoder_lens(tiny.decoder("gpt2"), "a")
