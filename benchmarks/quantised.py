"""SmolLM2-135M with quantised weights: the lens against that model's own output, and float32's."""

import torch
from torchao.quantization import Int8WeightOnlyConfig
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, TorchAoConfig

from benchmarks.workloads import five_shot_prompts
from twinlens import ffn_lens, load, logit_lens

MODEL, PROMPTS = "HuggingFaceTB/SmolLM2-135M-Instruct", 4


def run(sources, device):
    exact, tokenizer = load(MODEL, device, "float32")
    prompts = five_shot_prompts(sources, PROMPTS)
    expected = ffn_lens((exact, tokenizer), prompts, reading="weighted")
    targets = expected.groupby("item")["target"].first().tolist()
    ways = {
        "torchao int8": TorchAoConfig(Int8WeightOnlyConfig()),
        "bitsandbytes 8-bit": BitsAndBytesConfig(load_in_8bit=True),
        "bitsandbytes 4-bit": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"),
    }
    for name, config in ways.items():
        options = {"quantization_config": config, "dtype": torch.float32, "device_map": device}
        model = AutoModelForCausalLM.from_pretrained(MODEL, **options)
        table = ffn_lens((model, tokenizer), prompts, targets=targets, reading="weighted")
        last = logit_lens((model, tokenizer), prompts[0], targets[0])["probability"].iloc[-1]
        inputs = tokenizer(prompts[0], return_tensors="pt").to(device)
        own = model(**inputs).logits[0, -1].softmax(0)[targets[0]]
        pairs = zip(table["units"], expected["units"], strict=True)
        shared = sum(len(set(ours) & set(theirs)) for ours, theirs in pairs)
        print(
            f"{name}: probability {last:.4f}, and the model's own {own:.4f}; "
            f"{shared / table['units'].map(len).sum():.0%} of critical units are float32's; "
            f"contributions correlate at {table['contribution'].corr(expected['contribution']):.3f}"
        )
