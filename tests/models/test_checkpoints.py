"""Folders that Transformers would fill in by itself."""

import pytest
import safetensors.torch
import tiny

from twinlens import TwinlensError, load


@pytest.mark.parametrize("build", [tiny.decoder, tiny.encoder_decoder])
def test_a_folder_without_a_tokenizer_is_refused(build, tmp_path):
    build("llama" if build is tiny.decoder else "t5")[0].save_pretrained(tmp_path)
    with pytest.raises(TwinlensError, match=r"has no tokenizer: tokenizer\.json is missing"):
        load(tmp_path)


@pytest.mark.parametrize("file", ["tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(file, tmp_path):
    tiny.save(tiny.decoder("llama"), tmp_path)
    (tmp_path / file).unlink()
    with pytest.raises(TwinlensError, match=f"{file} is missing"):
        load(tmp_path)


def test_an_untied_checkpoint_without_its_unembedding_is_refused(tmp_path):
    tiny.save(tiny.decoder("llama"), tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    del weights["lm_head.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(TwinlensError, match=r"untied, and has no lm_head\.weight"):
        load(tmp_path)
