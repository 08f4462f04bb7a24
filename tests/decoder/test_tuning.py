import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import plain_decoder
import pytest
import tiny
import torch
from decoder_cases import FAMILIES, TEXTS, case, rows_of, steering, top_outputs
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from twinlens import TwinlensError, decoder_lens, tune
from twinlens.decoder.tuned_lens import TunedLens
from twinlens.decoder.tuning import TooLittleData


@pytest.fixture(scope="module")
def fitted():
    given = case("t5/flan")
    return given, tune(given.pair, given.fitting_inputs())


def filled(given):
    """How many positions hold the input. For text, all do."""
    return 10**6 if isinstance(given, str) else len(given) // 320


def plainly_tuned(given, one):
    """Each site's states for one input, with maps of their own for sound and for padding."""
    fitting = [(given.states(f, sublayers=True), filled(f)) for f in given.fitting_inputs()]
    *inner, top = given.states(one, sublayers=True)
    for site, states in enumerate(inner):
        for part in (lambda end: slice(end), lambda end: slice(end, None)):
            x, y = (torch.cat([f[s][0, part(end)] for f, end in fitting]) for s in (site, -1))
            if len(x):
                positions = 0, part(filled(one))
                states[positions] = plain_decoder.tuned_map(x, y)(states[positions])
    return [*inner, top]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_tuned_lens_matches_a_plain_ridge_regression(name, tmp_path):
    given = case(name)
    lens = tune(given.pair, given.fitting_inputs(), batch_size=2)
    options = {"max_new_tokens": 5, "sublayers": True, "save_states": tmp_path / "states.parquet"}
    table = decoder_lens(given.pair, given.inputs[:2], tuned=lens, **options)

    expected = plainly_tuned(given, given.inputs[0])
    saved = pd.read_parquet(tmp_path / "states.parquet").query("item == 0")
    assert np.allclose(np.stack(saved["state"]), torch.cat(expected, 1)[0], atol=2e-3)
    plain_rows = plain_decoder.rows(given.model, given.tokenizer, expected, given.prefix, 5)
    assert rows_of(table.query("item == 0")) == plain_rows


def test_a_saved_lens_reads_alike_and_leaves_the_top_layer_alone(fitted, tmp_path):
    given, lens = fitted
    lens.save(tmp_path / "lens.safetensors")
    options = {"max_new_tokens": 6, "references": "abc"}
    raw = decoder_lens(given.pair, TEXTS, **options)
    tuned = decoder_lens(given.pair, TEXTS, tuned=lens, **options)
    folder = tiny.save(given.pair, tmp_path / "model")
    from_files = decoder_lens(folder, TEXTS, tuned=tmp_path / "lens.safetensors", **options)
    pd.testing.assert_frame_equal(from_files.drop(columns="model"), tuned.drop(columns="model"))
    pd.testing.assert_frame_equal(raw.assign(lens="tuned")[3::4], tuned[3::4])
    assert rows_of(raw) != rows_of(tuned)
    assert tuned.attrs["settings"]["tuned"]


@pytest.mark.parametrize("change", ["encoder", "decoder", "family"])
def test_a_lens_is_refused_on_another_model(fitted, change):
    given, lens = fitted
    other = tiny.encoder_decoder("bart")[0] if change == "family" else copy.deepcopy(given.model)
    if change != "family":
        getattr(other, change).block[1].layer[0].SelfAttention.o.weight.data *= 1.1
    with pytest.raises(TwinlensError, match=r"tuned on another model, .*\(t5\)"):
        decoder_lens((other, given.processor), "a", tuned=lens)


def test_a_lens_serves_its_model_in_another_dtype_and_under_a_hook(fitted):
    given, lens = fitted
    assert len(decoder_lens(given.pair, "a", tuned=lens, dtype="float16")) == 4
    with steering(given.model.encoder.block[0]):
        table = decoder_lens(given.pair, TEXTS, tuned=lens, max_new_tokens=4)
        assert top_outputs(table) == given.own_outputs(max_new_tokens=4)


def test_too_little_data_is_an_error_and_repeats_do_not_count(fitted):
    with pytest.raises(TooLittleData, match="have 12 tokens, and this model needs at least 128"):
        tune(fitted[0].pair, TEXTS[:1] * 100)
    with pytest.raises(TooLittleData, match=r"have 0.5 seconds of sound, .* at least 2.6"):
        tune(tiny.whisper(), tiny.tone(0.5))


def test_clips_that_leave_no_padding_give_one_map_for_all_positions():
    lens = tune(tiny.whisper(), tiny.tone(30), sublayers=False)
    assert torch.equal(lens.weights[:, 0], lens.weights[:, 1])
    with pytest.raises(TwinlensError, match="tuned with sublayers=False"):
        decoder_lens(tiny.whisper(), tiny.tone(1), tuned=lens, sublayers=True)


def test_inputs_that_were_fitted_on_are_marked(fitted):
    given, lens = fitted
    table = decoder_lens(given.pair, ["a", given.fitting_inputs()[0]], tuned=lens, max_new_tokens=1)
    assert table["tuned_on"].tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_a_lens_that_release_2541ccb_wrote_opens_whole(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("lenses.zip"), tmp_path)
    folder, given = tmp_path / name, case(name)
    inputs = [given.inputs[0], given.fitting_inputs()[0]]
    options = {"max_new_tokens": 5, "sublayers": True, "references": "abc"}
    table = decoder_lens(folder, inputs, tuned=folder.with_suffix(".lens"), **options)
    then = json.loads(folder.with_suffix(".json").read_text())
    assert table["output"].tolist() == then["output"]
    assert table["reference_logprob"].tolist() == pytest.approx(then["reference_logprob"], abs=1e-3)
    assert table.groupby("item")["tuned_on"].all().tolist() == [False, True]


def test_files_that_are_no_lens_of_this_format_are_refused(fitted, tmp_path):
    path = tmp_path / "lens.safetensors"
    with pytest.raises(TwinlensError, match="There is no tuned lens at"):
        TunedLens.load(path)
    fitted[1].save(path)
    with pytest.raises(TwinlensError, match="save_states would overwrite the input"):
        decoder_lens(fitted[0].pair, "a", tuned=path, save_states=path)

    with safe_open(path, "pt") as file:
        ((key, about),) = file.metadata().items()
    assert json.loads(about)["model"]["model_type"] == "t5"
    later = {key: json.dumps(json.loads(about) | {"format": 2})}
    save_file(load_file(path), tmp_path / "later.safetensors", later)
    with pytest.raises(TwinlensError, match="of format 2"):
        TunedLens.load(tmp_path / "later.safetensors")

    save_file({"weights": torch.ones(1)}, tmp_path / "other.safetensors")
    path.write_bytes(path.read_bytes()[:-100])
    for damaged in (path, tmp_path / "other.safetensors"):
        with pytest.raises(TwinlensError, match="is not a tuned lens, or is damaged"):
            TunedLens.load(damaged)
    with pytest.raises(TwinlensError, match="tuned must be what `tune` returned"):
        decoder_lens(fitted[0].pair, "a", tuned=True)
