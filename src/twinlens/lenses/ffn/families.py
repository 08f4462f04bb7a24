"""What differs between decoder-only architectures. A new family is one entry here."""

from dataclasses import dataclass, replace
from typing import Any

from twinlens.errors import TwinlensError


@dataclass(frozen=True)
class Family:
    """Module paths: `body` from the model, the next two from the body, the rest from a layer."""

    body: str = "model"
    layers: str = "layers"
    final_norm: str = "norm"
    attention_write: str = "self_attn.o_proj"  # its output is added to the residual stream
    ffn_norms: tuple[str, ...] = ("post_attention_layernorm",)  # the first that exists, if any
    gate: str = "mlp.gate_proj"
    up: str = "mlp.up_proj"  # the same as `gate` where the FFN is ungated, or the two are fused
    down: str = "mlp.down_proj"
    post_norm: str | None = None  # a norm between the FFN and the residual stream
    gain_offset: float = 0.0  # Gemma stores each gain less one
    logit_scale: tuple[str, int] | None = None  # a config value, and the power it is raised to


def _ungated(into: str, down: str, **paths: Any) -> Family:
    return Family(gate=into, up=into, down=down, **paths)


LLAMA = Family()
GEMMA2 = Family(
    attention_write="post_attention_layernorm",
    ffn_norms=("pre_feedforward_layernorm",),
    post_norm="post_feedforward_layernorm",
    gain_offset=1.0,
)
OLMO2 = replace(GEMMA2, ffn_norms=(), gain_offset=0.0)
GPT2 = _ungated(
    "mlp.c_fc",
    "mlp.c_proj",
    body="transformer",
    layers="h",
    final_norm="ln_f",
    attention_write="attn.c_proj",
    ffn_norms=("ln_2",),
)
BLOOM = _ungated(
    "mlp.dense_h_to_4h",
    "mlp.dense_4h_to_h",
    body="transformer",
    layers="h",
    final_norm="ln_f",
    attention_write="self_attention.dense",
)
# Where attention and the FFN run side by side, both read the layer's first norm.
SHARED_NORM = ("post_attention_layernorm", "input_layernorm")

FAMILIES = {
    "llama": LLAMA,  # also SmolLM2, TinyLlama, Yi and Vicuna
    "mistral": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "smollm3": LLAMA,
    "olmo": LLAMA,
    "olmo2": OLMO2,
    "olmo3": OLMO2,
    "granite": Family(logit_scale=("logits_scaling", -1)),
    "cohere": Family(ffn_norms=SHARED_NORM, logit_scale=("logit_scale", 1)),
    "stablelm": Family(ffn_norms=SHARED_NORM),
    "gemma": Family(gain_offset=1.0),
    "gemma2": GEMMA2,
    "gemma3_text": GEMMA2,
    "gemma3": replace(GEMMA2, body="model.language_model"),
    "phi3": Family(gate="mlp.gate_up_proj", up="mlp.gate_up_proj"),
    "phi": _ungated(
        "mlp.fc1",
        "mlp.fc2",
        final_norm="final_layernorm",
        attention_write="self_attn.dense",
        ffn_norms=SHARED_NORM,
    ),
    "starcoder2": _ungated("mlp.c_fc", "mlp.c_proj"),
    "gpt2": GPT2,
    "gpt_bigcode": GPT2,
    "gpt_neo": replace(GPT2, attention_write="attn.attention.out_proj"),
    "gptj": replace(
        GPT2,
        attention_write="attn.out_proj",
        ffn_norms=("ln_1",),
        gate="mlp.fc_in",
        up="mlp.fc_in",
        down="mlp.fc_out",
    ),
    "gpt_neox": replace(  # Pythia
        BLOOM,
        body="gpt_neox",
        layers="layers",
        final_norm="final_layer_norm",
        attention_write="attention.dense",
    ),
    "bloom": BLOOM,
    "falcon": replace(BLOOM, ffn_norms=("ln_mlp", *SHARED_NORM)),
    "opt": _ungated(
        "fc1",
        "fc2",
        body="model.decoder",
        final_norm="final_layer_norm",
        attention_write="self_attn.out_proj",
        ffn_norms=("final_layer_norm",),
    ),
}


def family_of(config: Any) -> Family:
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    hint = " For encoder-decoder models, use the DecoderLens." if config.is_encoder_decoder else ""
    raise TwinlensError(
        f"The FFN Lens does not support {config.name_or_path or 'this model'}, whose architecture "
        f"is {config.model_type!r}. It supports {', '.join(sorted(FAMILIES))}.{hint}"
    )
