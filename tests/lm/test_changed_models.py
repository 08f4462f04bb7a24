"""Adapters, wrappers, hooks and quantised weights."""

import copy

import pandas as pd
import peft
import plain_ffn
import pytest
import tiny
import torch
import transformers
from ffn_cases import PROMPTS, assert_matches_plain, assert_rows_equal

from twinlens import TwinlensError, ablate, ffn_chain, ffn_lens, logit_lens

FFN = ["gate_proj", "up_proj", "down_proj"]
RANDOM = {"init_lora_weights": False, "r": 2}
ADAPTERS = {
    "LoRA": ("llama", peft.LoraConfig(target_modules=FFN, **RANDOM)),
    "DoRA": ("llama", peft.LoraConfig(target_modules="all-linear", use_dora=True, **RANDOM)),
    "LoRA on the unembedding": ("llama", peft.LoraConfig(target_modules=["lm_head"], **RANDOM)),
    "LoRA on GPT-2": (
        "gpt2",
        peft.LoraConfig(target_modules=["c_fc", "c_proj"], fan_in_fan_out=True, **RANDOM),
    ),
    "LoRA on experts": (
        "qwen3_moe",
        peft.LoraConfig(
            target_modules=[],
            target_parameters=["experts.gate_up_proj", "experts.down_proj"],
            **RANDOM,
        ),
    ),
    "IA3": (
        "llama",
        peft.IA3Config(target_modules=FFN, feedforward_modules=FFN[2:], init_ia3_weights=False),
    ),
    "saved modules": (
        "llama",
        peft.LoraConfig(target_modules=FFN, modules_to_save=["lm_head", "norm"], **RANDOM),
    ),
}


def adapted(kind):
    torch.manual_seed(0)
    model, tokenizer = tiny.decoder(ADAPTERS[kind][0])
    model = peft.get_peft_model(model, copy.deepcopy(ADAPTERS[kind][1])).eval()
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            weight.data *= 1 + 0.3 * torch.randn(weight.shape)
    return model, tokenizer


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_gives_the_merged_models_tables_and_stays_unmerged(kind):
    model, tokenizer = adapted(kind)
    before = copy.deepcopy(model.state_dict())
    merged = copy.deepcopy(model).merge_and_unload()
    assert_matches_plain((model, tokenizer), PROMPTS[:2], merged)
    assert_matches_plain((model.get_base_model(), tokenizer), PROMPTS[:1], merged)
    rows = ffn_lens((merged, tokenizer), "abc").drop(columns="weights")
    for call in (lambda pair: ablate(pair, "abc", rows), lambda pair: ffn_chain(pair, "abc", 2)):
        found, expected = (
            call(pair).drop(columns="weights") for pair in ((model, tokenizer), (merged, tokenizer))
        )
        pd.testing.assert_frame_equal(found, expected, atol=2e-3, rtol=2e-3)
    assert all(torch.equal(before[name], values) for name, values in model.state_dict().items())


def test_switching_an_adapter_off_between_calls_is_seen():
    pair = adapted("LoRA")
    with_adapter, base = ffn_lens(pair, "abc"), ffn_lens(tiny.decoder("llama"), "abc")
    with pair[0].disable_adapter():
        assert_rows_equal(ffn_lens(pair, "abc"), base)
    assert_rows_equal(ffn_lens(pair, "abc"), with_adapter)
    assert not with_adapter["contribution"].equals(base["contribution"])


def test_an_adapter_folder_is_loaded_on_its_base(tmp_path):
    model, tokenizer = adapted("LoRA")
    base = tiny.save(tiny.decoder("llama"), tmp_path / "base")
    model.peft_config["default"].base_model_name_or_path = base
    model.save_pretrained(tmp_path / "adapter")
    assert_rows_equal(ffn_lens(tmp_path / "adapter", "abc"), ffn_lens((model, tokenizer), "abc"))


def test_virtual_tokens_are_refused_by_name():
    model, tokenizer = tiny.decoder("llama")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(TwinlensError, match=r"PROMPT_TUNING.* adds virtual tokens"):
        ffn_lens((peft.get_peft_model(model, config), tokenizer), "a")


def test_wrappers_and_autocast_change_nothing():
    model, tokenizer = tiny.decoder("llama")
    expected = ffn_lens((model, tokenizer), PROMPTS, reading="erasure")
    for wrapped in (torch.compile(model), torch.nn.DataParallel(model)):
        found = ffn_lens((wrapped, tokenizer), PROMPTS, reading="erasure")
        pd.testing.assert_frame_equal(found, expected)
    for context in (torch.autocast("cpu"), torch.inference_mode()):
        with context:
            found = ffn_lens((model, tokenizer), PROMPTS, reading="erasure")
        pd.testing.assert_frame_equal(found, expected)


def steer(_, inputs, output):
    """It counts positions, and works in place, as users' hooks do."""
    (output[0] if isinstance(output, tuple) else output)[:, 5:] += torch.linspace(-2, 2, 32)


@pytest.mark.parametrize("where", ["", ".self_attn", ".mlp"])
def test_a_steering_hook_is_followed(where):
    model, tokenizer = pair = tiny.decoder("llama")
    unsteered = ffn_lens(pair, PROMPTS[:3], k=4)
    model.get_submodule(f"model.layers.1{where}").register_forward_hook(steer)
    table, logits = ffn_lens(pair, PROMPTS[:3], k=4), logit_lens(pair, PROMPTS[:3])
    assert not table["units"].equals(unsteered["units"])
    for item, prompt in enumerate(PROMPTS[:3]):
        seen = plain_ffn.Pass(model, tokenizer(prompt)["input_ids"])
        expected = pd.DataFrame(plain_ffn.ffn_lens(seen, 4)).drop(columns="all_attention")
        if where == ".mlp":  # the vector is part of that FFN's write
            direction = seen.direction(expected.loc[0, "target"], centre=True)
            added = torch.linspace(-2, 2, 32).double() @ direction
            expected.loc[1, "contribution"] += added.item()
            expected = expected.drop(columns="centred_contribution")
        assert_rows_equal(table[table["item"] == item], expected)
        own = seen.logits.softmax(0).max().item()
        assert logits.loc[3 * item + 2, "probability"] == pytest.approx(own, rel=1e-3)


@pytest.mark.parametrize(
    "where",
    [
        *("model.layers.1.mlp", "model.layers.1.mlp.gate_proj", "model.layers.1.mlp.act_fn"),
        *("model.layers.1.post_attention_layernorm", "model.norm", "lm_head"),
    ],
)
def test_a_hook_that_breaks_an_identity_is_refused_even_after_a_call_that_passed(where):
    model, tokenizer = pair = tiny.decoder("llama")
    model.name_or_path = "owner/odd"
    ffn_lens(pair, "a")

    def stretch_long_prompts(_, inputs, output):
        return 1.5 * output if output.shape[1] > 8 else None

    model.get_submodule(where).register_forward_hook(stretch_long_prompts)
    with pytest.raises(TwinlensError, match=r"owner/odd \(llama\) fails the FFN Lens self-check"):
        ffn_lens((model, tokenizer), PROMPTS[:2])


def quantisation(kind):
    if kind == "torchao":
        from torchao.quantization import Int8WeightOnlyConfig

        return transformers.TorchAoConfig(Int8WeightOnlyConfig())
    return transformers.BitsAndBytesConfig(**{f"load_in_{kind}": True})


@pytest.mark.parametrize("kind", ["8bit", "4bit", "torchao"])
def test_a_quantised_model_is_explained_as_it_runs(kind, tmp_path):
    exact, tokenizer = tiny.decoder("llama", hidden_size=64, intermediate_size=128)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tiny.save((exact, tokenizer), tmp_path),
        quantization_config=quantisation(kind),
        dtype=torch.float32,
        device_map="cpu",
    )
    table = ffn_lens((model, tokenizer), PROMPTS[:2], k=128, reading="erasure")
    logits = logit_lens((model, tokenizer), PROMPTS[:2])
    for item, prompt in enumerate(PROMPTS[:2]):
        with torch.no_grad():
            own = plain_ffn.logits_of(model, tokenizer(prompt)["input_ids"])[-1].softmax(0)
        rows = table[table["item"] == item]
        assert set(rows["target"]) == {own.argmax().item()}
        assert logits.loc[3 * item + 2, "probability"] == pytest.approx(own.max().item(), rel=2e-3)
        from_units = rows["unit_contributions"].map(sum).tolist()
        assert from_units == pytest.approx(rows["contribution"].tolist(), abs=0.05)
    unquantised = ffn_lens((exact, tokenizer), PROMPTS[:2], k=128, reading="erasure")
    assert (table["contribution"] - unquantised["contribution"]).abs().max() > 1e-3
    harm = ablate((model, tokenizer), PROMPTS[:2], ffn_lens((model, tokenizer), PROMPTS[:2], k=8))
    assert (harm["logit_after"] < harm["logit_before"]).all()
