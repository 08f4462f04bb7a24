"""A decoder's modules under one set of names, for the greedy loop to run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Attention:
    norm: Step
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    out: nn.Linear
    heads: int
    scale: float


@dataclass(frozen=True)
class Block:
    self_attention: Attention
    cross_attention: Attention
    ffn_norm: Step
    ffn: Step


@dataclass(frozen=True)
class DecoderParts:
    embed: Callable[[Tensor, int], Tensor]  # tokens, and the position they are all at
    blocks: list[Block]
    pre_norm: bool
    unembed: Step
    vocabulary: int
    position_bias: Callable[[int], Tensor] | None = None  # length -> (heads, length, length)


def t5_parts(model: Any) -> DecoderParts:
    decoder, config = model.decoder, model.config

    def attention(norm: Step, module: Any) -> Attention:
        return Attention(norm, module.q, module.k, module.v, module.o, module.n_heads, 1.0)

    blocks = [
        Block(
            attention(own.layer_norm, own.SelfAttention),
            attention(cross.layer_norm, cross.EncDecAttention),
            ffn.layer_norm,
            ffn.DenseReluDense,
        )
        for own, cross, ffn in (block.layer for block in decoder.block)
    ]
    scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
    first = decoder.block[0].layer[0].SelfAttention
    return DecoderParts(
        embed=lambda tokens, _: decoder.embed_tokens(tokens),
        blocks=blocks,
        pre_norm=True,
        unembed=lambda hidden: model.lm_head(decoder.final_layer_norm(hidden) * scale),
        vocabulary=model.lm_head.out_features,
        position_bias=lambda length: first.compute_bias(length, length)[0],
    )


def bart_parts(model: Any, *, pre_norm: bool) -> DecoderParts:
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    final_norm = decoder.layer_norm if pre_norm else nn.Identity()
    bias = getattr(model, "final_logits_bias", None)

    def attention(norm: Step, module: Any) -> Attention:
        scale = (module.q_proj.out_features // module.num_heads) ** -0.5
        projections = module.q_proj, module.k_proj, module.v_proj, module.out_proj
        return Attention(norm, *projections, module.num_heads, scale)

    def unembed(hidden: Tensor) -> Tensor:
        logits = head(final_norm(hidden))
        return logits if bias is None else logits.add_(bias)

    blocks = [
        Block(
            attention(layer.self_attn_layer_norm, layer.self_attn),
            attention(layer.encoder_attn_layer_norm, layer.encoder_attn),
            layer.final_layer_norm,
            nn.Sequential(layer.fc1, layer.activation_fn, layer.fc2),
        )
        for layer in decoder.layers
    ]
    return DecoderParts(partial(_bart_embed, decoder), blocks, pre_norm, unembed, head.out_features)


def _bart_embed(decoder: Any, tokens: Tensor, position: int) -> Tensor:
    table = decoder.embed_positions
    if hasattr(table, "weights"):
        # M2M100 counts from its padding id, and gives padding no position.
        positions = table.weights[position + table.padding_idx + 1]
        positions = positions * (tokens != table.padding_idx)[:, None]
    else:
        positions = table.weight[position + getattr(table, "offset", 0)]
    hidden = decoder.embed_tokens(tokens) * getattr(decoder, "embed_scale", 1.0) + positions
    return getattr(decoder, "layernorm_embedding", nn.Identity())(hidden)
