"""Choosing how a private copy of a model computes attention."""

from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

GROUPED = "twinlens_grouped_sdpa"


def use_grouped_attention(model: PreTrainedModel) -> None:
    """On a CPU, let heads read their shared keys in place, where Transformers copies them."""
    config = model.config.get_text_config()
    key_heads = getattr(config, "num_key_value_heads", None)
    shares_keys = key_heads and key_heads < config.num_attention_heads
    if shares_keys and model.device.type == "cpu" and config._attn_implementation == "sdpa":
        config._attn_implementation = GROUPED


def use_eager_attention(model: PreTrainedModel) -> None:
    """The only kind that returns its attention weights. They stay those of the user's kind."""
    if model.config._attn_implementation == "sdpa":  # which ignores Gemma 2's cap on the scores
        for module in model.modules():
            if "attn_logit_softcapping" in vars(module):
                module.attn_logit_softcapping = None
    model.config._attn_implementation = "eager"


def keep_decoder_causal(model: PreTrainedModel) -> None:
    """In Transformers 5.17, UMT5's decoder sees later tokens when it is given several at once."""
    if model.config.model_type == "umt5":
        for block in model.decoder.block:
            block.layer[0].SelfAttention.is_causal = True


def _grouped_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is None or options.get("softcap") is not None:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    attended = nn.functional.scaled_dot_product_attention(
        query, key, value, attention_mask, scale=options.get("scaling"), enable_gqa=True
    )
    return attended.transpose(1, 2).contiguous(), None


AttentionInterface.register(GROUPED, _grouped_attention)
AttentionMaskInterface.register(GROUPED, AttentionMaskInterface()["sdpa"])
