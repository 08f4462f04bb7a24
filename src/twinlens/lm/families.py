"""What differs between architectures. A new family is one entry here, and a test model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from twinlens.errors import TwinlensError


@dataclass(frozen=True)
class Family:
    """Module paths: `body` from the model, the next two from the body, the rest from a layer.

    "a|b" is the first of the two that a model has.
    """

    body: str = "model"
    layers: str = "layers"
    final_norm: str = "norm"
    attention: str = "self_attn"  # it returns its attention weights second
    heads_out: str = "self_attn.o_proj"  # the projection that mixes the heads
    attention_write: str = "self_attn"  # its output is added to the residual stream
    cross_attention_write: str | None = None
    ffn_norm: str | None = "post_attention_layernorm"
    ffn_input: str = "mlp"  # the normed residual goes into it
    gate: str = "mlp.gate_proj"
    up: str = "mlp.up_proj"  # the same as `gate` where the FFN is ungated, or the two are fused
    activation: str = "mlp.act_fn"
    down: str = "mlp.down_proj"
    ffn_output: str = "mlp"
    post_norm: str | None = None  # between FFN and stream; `attention_write` is then a norm too
    experts: str | None = None  # in the layers that have them
    logit_scale: Callable[[Any], float] | None = None  # from the config


def _ungated(into: str, activation: str, down: str, **paths: Any) -> Family:
    return Family(gate=into, up=into, activation=activation, down=down, **paths)


def _t5_logit_scale(config: Any) -> float:
    scaled = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
    return config.d_model**-0.5 if scaled else 1.0


LLAMA = Family()
GEMMA2 = Family(
    attention_write="post_attention_layernorm",
    ffn_norm="pre_feedforward_layernorm",
    post_norm="post_feedforward_layernorm",
)
OLMO2 = replace(GEMMA2, ffn_norm=None)
MIXTRAL = Family(experts="mlp.experts")
GPT2 = _ungated(
    "mlp.c_fc",
    "mlp.act",
    "mlp.c_proj",
    body="transformer",
    layers="h",
    final_norm="ln_f",
    attention="attn",
    heads_out="attn.c_proj",
    attention_write="attn",
    ffn_norm="ln_2",
)
FALCON = _ungated(
    "mlp.dense_h_to_4h",
    "mlp.act",
    "mlp.dense_4h_to_h",
    body="transformer",
    layers="h",
    final_norm="ln_f",
    attention="self_attention",
    heads_out="self_attention.dense",
    attention_write="self_attention",
    ffn_norm="ln_mlp|post_attention_layernorm|input_layernorm",
)
OPT = _ungated(
    "fc1",
    "activation_fn",
    "fc2",
    body="model.decoder",
    final_norm="final_layer_norm",
    heads_out="self_attn.out_proj",
    ffn_norm="final_layer_norm",
    ffn_input="fc1",
    ffn_output="fc2",
)
MBART = replace(OPT, final_norm="layer_norm", cross_attention_write="encoder_attn")
T5_FFN = "layer.2.DenseReluDense"
T5 = Family(
    body="decoder",
    layers="block",
    final_norm="final_layer_norm",
    attention="layer.0.SelfAttention",
    heads_out="layer.0.SelfAttention.o",
    attention_write="layer.0.SelfAttention",
    cross_attention_write="layer.1.EncDecAttention",
    ffn_norm="layer.2.layer_norm",
    ffn_input=T5_FFN,
    gate=f"{T5_FFN}.wi_0|{T5_FFN}.wi",
    up=f"{T5_FFN}.wi_1|{T5_FFN}.wi",
    activation=f"{T5_FFN}.act",
    down=f"{T5_FFN}.wo",
    ffn_output=T5_FFN,
    logit_scale=_t5_logit_scale,
)
# Where attention and the FFN run side by side, both read the layer's first norm.
SHARED_NORM = "post_attention_layernorm|input_layernorm"

FAMILIES = {
    "llama": LLAMA,  # also SmolLM2, TinyLlama, Yi and Vicuna
    "mistral": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "smollm3": LLAMA,
    "olmo": LLAMA,
    "olmo2": OLMO2,
    "olmo3": OLMO2,
    "granite": Family(logit_scale=lambda config: 1 / config.logits_scaling),
    "cohere": Family(ffn_norm=SHARED_NORM, logit_scale=lambda config: config.logit_scale),
    "stablelm": Family(ffn_norm=SHARED_NORM),
    "gemma": LLAMA,
    "gemma2": GEMMA2,
    "gemma3_text": GEMMA2,
    "gemma3": replace(GEMMA2, body="model.language_model"),
    "phi3": Family(gate="mlp.gate_up_proj", up="mlp.gate_up_proj", activation="mlp.activation_fn"),
    "phi": _ungated(
        "mlp.fc1",
        "mlp.activation_fn",
        "mlp.fc2",
        final_norm="final_layernorm",
        heads_out="self_attn.dense",
        ffn_norm=SHARED_NORM,
    ),
    "starcoder2": _ungated("mlp.c_fc", "mlp.act", "mlp.c_proj"),
    "gpt2": GPT2,
    "gpt_bigcode": GPT2,
    "gpt_neo": replace(GPT2, heads_out="attn.attention.out_proj"),
    "gptj": replace(
        GPT2,
        heads_out="attn.out_proj",
        ffn_norm="ln_1",
        gate="mlp.fc_in",
        up="mlp.fc_in",
        down="mlp.fc_out",
    ),
    "gpt_neox": replace(  # Pythia
        FALCON,
        body="gpt_neox",
        layers="layers",
        final_norm="final_layer_norm",
        attention="attention",
        heads_out="attention.dense",
        attention_write="attention",
    ),
    "falcon": FALCON,
    "bloom": replace(  # its attention and its FFN add the residual themselves
        FALCON,
        attention_write="self_attention.dense",
        activation="mlp.gelu_impl",
        ffn_output="mlp.dense_4h_to_h",
    ),
    "opt": OPT,
    "mixtral": MIXTRAL,
    "qwen2_moe": MIXTRAL,
    "qwen3_moe": MIXTRAL,
    "olmoe": MIXTRAL,
    "gpt_oss": MIXTRAL,
    "granitemoe": Family(
        ffn_input="block_sparse_moe",
        ffn_output="block_sparse_moe",
        experts="block_sparse_moe.experts",
        logit_scale=lambda config: 1 / config.logits_scaling,
    ),
    "t5": T5,  # also Flan-T5
    "umt5": T5,
    "mt5": replace(T5, logit_scale=None),
    "whisper": MBART,
    "mbart": MBART,
    "m2m_100": MBART,  # also NLLB
    "pegasus": MBART,
    "blenderbot": MBART,
}


def family_of(config: Any) -> Family:
    """The description of a model's architecture, or a refusal that names it."""
    name = f"{config.name_or_path or 'this model'}, whose architecture is {config.model_type!r}"
    if getattr(config, "slow_but_exact", False) and config.pretraining_tp > 1:
        raise TwinlensError(
            f"The FFN Lens cannot follow {name}: with slow_but_exact it goes round its own "
            "layers. Load it with slow_but_exact=False."
        )
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    if config.is_encoder_decoder:
        raise TwinlensError(
            f"The FFN Lens does not support {name}. In an encoder-decoder it needs a decoder "
            "that norms before each block, as T5, Whisper and mBART do. For this one, use the "
            "DecoderLens."
        )
    raise TwinlensError(
        f"The FFN Lens does not support {name}. It supports {', '.join(sorted(FAMILIES))}."
    )
