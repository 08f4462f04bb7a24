"""Models as researchers have them: adapted, compiled, hooked, quantised and fine-tuned."""

import copy

import pandas as pd
import pytest
import tiny
import torch
import transformers as tf
from decoder_cases import CLIPS, TEXTS, case, rows_of, steering, top_outputs

from twinlens import TwinlensError, decoder_lens, tune

SHORT = {"max_new_tokens": 6}


def adapted(model, kind):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    linear = ["q", "k", "v", "o", "wo", "q_proj", "k_proj", "v_proj", "fc1", "lm_head"]
    if kind == "ia3":
        config = peft.IA3Config(
            target_modules=linear[:-1], feedforward_modules=["wo", "fc1"], init_ia3_weights=False
        )
    else:
        targets = linear if model.config.model_type == "t5" else linear[:-1]
        config = peft.LoraConfig(
            target_modules=targets, init_lora_weights=False, use_dora=kind == "dora"
        )
    model.lm_head = copy.deepcopy(model.get_output_embeddings())  # merging needs it untied
    return peft.get_peft_model(model, config).eval()


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("kind", ["lora", "dora", "ia3"])
@pytest.mark.parametrize("name", ["t5/flan", "bart", "whisper"])
def test_a_peft_model_gives_its_merged_models_table(name, kind):
    given = case(name)
    wrapped = adapted(given.model, kind)
    merged = copy.deepcopy(wrapped).merge_and_unload()
    options = SHORT | {"references": "abc", "sublayers": True}
    expected = decoder_lens((merged, given.processor), given.inputs[:2], **options)
    for model in (wrapped, wrapped.get_base_model()):
        table = decoder_lens((model, given.processor), given.inputs[:2], **options)
        pd.testing.assert_frame_equal(table, expected, rtol=1e-3)
    with wrapped.disable_adapter():
        table = decoder_lens((wrapped, given.processor), given.inputs[:2], **options)
    assert not table.equals(expected)
    assert not any(getattr(module, "merged", False) for module in wrapped.modules())


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapters_folder_is_read_and_its_lens_serves_the_merged_model_only(tmp_path):
    given = case("t5/flan")
    base = tiny.save(given.pair, tmp_path / "base")
    wrapped = adapted(tf.AutoModelForSeq2SeqLM.from_pretrained(base), "lora")
    wrapped.save_pretrained(tmp_path / "adapter")
    lens = tune(tmp_path / "adapter", given.fitting_inputs())
    tables = [
        decoder_lens(model, TEXTS, tuned=lens, **SHORT)
        for model in (tmp_path / "adapter", (wrapped.merge_and_unload(), given.processor))
    ]
    assert rows_of(tables[0]) == rows_of(tables[1])
    with pytest.raises(TwinlensError, match="tuned on another model"):
        decoder_lens(base, TEXTS, tuned=lens)


def test_virtual_tokens_are_refused_by_name():
    peft, given = pytest.importorskip("peft"), case("t5")
    config = peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=2)
    with pytest.raises(TwinlensError, match="PROMPT_TUNING"):
        decoder_lens((peft.get_peft_model(given.model, config), given.processor), "a")


@pytest.mark.parametrize(
    "way", ["compiled", "forward", "blocks", "parallel", "training", "autocast"]
)
def test_wrappers_and_modes_change_nothing_and_are_left_as_they_were(way):
    given = case("t5/flan")
    model, expected = given.model, given.rows(6)
    config = model.generation_config.to_dict()
    if way == "compiled":
        model = torch.compile(model)
    elif way == "forward":
        model.forward = torch.compile(model.forward)
    elif way == "blocks":
        for stack in (model.encoder, model.decoder):
            stack.block[1] = torch.compile(stack.block[1])
    elif way == "parallel":
        model = torch.nn.DataParallel(model)
    model.train(way == "training")
    attributes = [set(vars(module)) for module in model.modules()]
    with torch.autocast("cpu", enabled=way == "autocast"):
        assert rows_of(decoder_lens((model, given.processor), TEXTS, **SHORT)) == expected
    assert given.model.generation_config.to_dict() == config
    assert [set(vars(module)) for module in model.modules()] == attributes
    assert model.training == (way == "training")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("t5/flan", ""),
        ("t5/flan", "encoder"),
        ("t5/flan", "encoder.block.0"),
        ("t5/flan", "encoder.final_layer_norm"),
        ("t5/flan", "decoder"),
        ("t5/flan", "decoder.block.1"),
        ("t5/flan", "decoder.block.2.layer.1.EncDecAttention"),
        ("t5/flan", "lm_head"),
        ("mbart", "model"),
        ("whisper", "model.decoder.layers.0"),
        ("whisper", "model.decoder.layers.1.encoder_attn.out_proj"),
    ],
)
def test_the_top_layer_is_generate_with_the_users_hook_on(name, path):
    given = case(name)
    unhooked = top_outputs(decoder_lens(given.pair, given.inputs, **SHORT))
    with steering(given.model.get_submodule(path)):
        outputs = top_outputs(decoder_lens(given.pair, given.inputs, **SHORT))
        assert outputs == given.own_outputs(**SHORT) != unhooked
    assert top_outputs(decoder_lens(given.pair, given.inputs, **SHORT)) == unhooked


def test_a_hook_acts_on_every_layers_row_and_on_references():
    given = case("t5/flan")
    options = SHORT | {"references": "abc"}
    unhooked = decoder_lens(given.pair, TEXTS, **options)
    given.model.decoder.block[1].register_forward_pre_hook(lambda _, x: (x[0].flip(-1), *x[1:]))
    hooked = decoder_lens(given.pair, TEXTS, **options)
    assert rows_of(hooked) == given.rows(6)
    assert (hooked["reference_logprob"] != unhooked["reference_logprob"]).all()


def test_a_replaced_forward_counts_as_a_hook():
    given = case("bart")
    layer = given.model.model.decoder.layers[0]
    layer.forward = lambda hidden, *_, **__: hidden  # skips the layer
    given.model.generation_config.use_cache = given.model.config.use_cache = False
    outputs = top_outputs(decoder_lens(given.pair, TEXTS, **SHORT))
    assert outputs == given.own_outputs(**SHORT)


def quantised(folder, way, loader):
    if way == "torchao":
        torchao = pytest.importorskip("torchao.quantization")
        model = loader.from_pretrained(folder)
        torchao.quantize_(model, torchao.Int8WeightOnlyConfig())
        return model
    pytest.importorskip("bitsandbytes")
    config = tf.BitsAndBytesConfig(**{f"load_in_{way}": True})
    model = loader.from_pretrained(folder, quantization_config=config, device_map="cpu")
    for module in model.modules():  # that kernel takes no layer as narrow as these
        vars(module)["support_avx512bf16_for_cpu"] = False
    return model


@pytest.mark.parametrize("way", ["8bit", "4bit", "torchao"])
@pytest.mark.parametrize("name", ["t5/flan", "whisper"])
def test_a_quantised_model_is_read_as_it_runs(name, way, tmp_path):
    given = case(name)
    loader = tf.AutoModelForSpeechSeq2Seq if name == "whisper" else tf.AutoModelForSeq2SeqLM
    given.model = quantised(tiny.save(given.pair, tmp_path), way, loader)
    given.inputs = given.inputs[:2]
    lens = tune(given.pair, given.fitting_inputs())
    options = SHORT | {"tuned": lens, "references": "abc", "sublayers": True}
    table = decoder_lens(given.pair, given.inputs, **options)
    assert top_outputs(table.query("site == 'ffn'")) == given.own_outputs(**SHORT)
    assert table["reference_logprob"].lt(0).all()


@pytest.mark.parametrize(
    "missing",
    [
        ["is_multilingual"],
        ["lang_to_id"],
        ["is_multilingual", "lang_to_id", "task_to_id", "no_timestamps_token_id"],
    ],
)
def test_an_older_whisper_takes_its_tags_from_its_tokenizer(missing):
    pair, options = tiny.whisper(), SHORT | {"language": "fr", "task": "translate"}
    expected = decoder_lens(pair, CLIPS[0], **options)
    for name in missing:
        delattr(pair[0].generation_config, name)
    pd.testing.assert_frame_equal(decoder_lens(pair, CLIPS[0], **options), expected)


@pytest.mark.parametrize("way", ["french", "<|fr|>", "forced ids", "forced ids in the config"])
def test_a_whisper_fine_tune_keeps_its_own_language_and_task(way):
    model, processor = pair = tiny.whisper()
    options = {"references": "abc", "max_new_tokens": 3}
    expected = decoder_lens(pair, CLIPS[0], language="fr", task="translate", **options)
    english = decoder_lens(pair, CLIPS[0], language="en", **options)
    if way.startswith("forced"):
        ids = processor.tokenizer.convert_tokens_to_ids(["<|fr|>", "<|translate|>"])
        config = model.config if way.endswith("config") else model.generation_config
        config.forced_decoder_ids = list(enumerate(ids, 1))
    else:
        model.generation_config.language, model.generation_config.task = way, "translate"
    table = decoder_lens(pair, CLIPS[0], **options)
    assert table.equals(expected)
    assert (table.attrs["settings"]["language"], table.attrs["settings"]["task"]) == (
        "fr",
        "translate",
    )
    assert decoder_lens(pair, CLIPS[0], language="en", task="transcribe", **options).equals(english)
    assert not english.equals(expected)


def test_an_english_only_whisper_is_given_no_tags():
    given = case("whisper")
    given.model.generation_config.is_multilingual = False
    given.prefix = [given.prefix[0], given.prefix[-1]]
    assert rows_of(decoder_lens(given.pair, CLIPS, **SHORT)) == given.rows(6)
    with pytest.raises(TwinlensError, match="only transcribes English"):
        decoder_lens(given.pair, CLIPS, task="translate")
    with pytest.raises(TwinlensError, match="no language 'fr'"):
        decoder_lens(given.pair, CLIPS, language="fr")


def test_a_token_without_an_embedding_is_named():
    model, tokenizer = tiny.encoder_decoder("t5")
    tokenizer.add_tokens([f"<new{n}>" for n in range(50)])
    with pytest.raises(TwinlensError, match="Input 0 holds the token '<new49>'"):
        decoder_lens((model, tokenizer), "a <new49>")
    with pytest.raises(TwinlensError, match="Reference 0 holds the token '<new49>'"):
        decoder_lens((model, tokenizer), "a", references="<new49>")


def test_a_folder_without_its_tokenizer_is_refused(tmp_path):
    tiny.encoder_decoder("t5")[0].save_pretrained(tmp_path)
    with pytest.raises(TwinlensError, match="has no tokenizer"):
        decoder_lens(tmp_path, "a")


def test_umt5_is_causal_under_either_kind_of_attention():
    eager, tokenizer = tiny.encoder_decoder("umt5")
    fused = copy.deepcopy(eager)
    for part in (fused, fused.encoder, fused.decoder):
        part.config._attn_implementation = "sdpa"
    options = {"references": "some words", "max_new_tokens": 4}
    found, expected = (decoder_lens((own, tokenizer), "a", **options) for own in (fused, eager))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
