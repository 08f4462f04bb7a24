"""Reading the residual stream through the critical units' keys (Eq. 5 to 7)."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from twinlens.errors import TwinlensError, suggest
from twinlens.lenses.ffn.anatomy import Anatomy, Layer
from twinlens.lenses.ffn.tokens import token_text
from twinlens.models.kernels import logit_chunks, top_tokens

KEYS = ("gate", "up", "both", "raw")


def critical_count(anatomy: Anatomy, k: int | None) -> int:
    """k, which is 1% of the hidden size unless given."""
    if k is not None and k > anatomy.units:
        raise TwinlensError(f"k is {k}, but this model's layers have {anatomy.units} units.")
    return k or max(1, anatomy.width // 100)


def check_keys(keys: str) -> None:
    if keys not in KEYS:
        raise TwinlensError(f"Unknown keys {keys!r}. {suggest(keys, KEYS)}")


def key_vectors(layer: Layer, units: Tensor, keys: str) -> Tensor:
    """(items, k) units -> (items, keys, width). All but `raw` take in the norm that they follow."""
    matrices = {"up": [layer.up], "both": [layer.gate, layer.up]}.get(keys, [layer.gate])
    rows = torch.cat([matrix[units.to(matrix.device)] for matrix in matrices], 1).float()
    return rows if keys == "raw" or layer.norm is None else layer.norm.fold_into(rows)


def orthonormal_basis(vectors: Tensor) -> Tensor:
    """(items, keys, width) -> (items, width, keys), with a zero column for each null direction."""
    q, r = torch.linalg.qr(vectors.mT)
    rotation, strengths, _ = torch.linalg.svd(r, full_matrices=False)
    noise = strengths[:, :1] * max(vectors.shape[1:]) * torch.finfo(vectors.dtype).eps
    return q @ (rotation * (strengths > noise)[:, None])


def project(residual: Tensor, basis: Tensor) -> Tensor:
    return (residual.to(basis.device)[:, None] @ basis @ basis.mT)[:, 0]


def read_out(anatomy: Anatomy, vectors: Tensor, top: int) -> Tensor:
    """The ids of the top tokens after the final norm and the unembedding (Eq. 3)."""
    weight = anatomy.head.weight
    normed = anatomy.final_norm.module(vectors.to(weight.device, weight.dtype))
    chunks = logit_chunks(normed, anatomy.vocabulary)
    return torch.cat([top_tokens(anatomy.head(rows), top) for rows in chunks]).cpu()


def through_keys(anatomy: Anatomy, residual: Tensor, units: Tensor, keys: str) -> Tensor:
    """Project (items, layers, width) residuals on the span of their (items, layers, k) units."""
    projected = [
        project(residual[:, index], orthonormal_basis(key_vectors(layer, units[:, index], keys)))
        for index, layer in enumerate(anatomy.layers)
    ]
    return torch.stack([vectors.cpu() for vectors in projected], 1)


def subspace_similarity(first: Tensor, second: Tensor) -> Tensor:
    """The mean singular value of QᵢᵀQⱼ, over the directions that both bases have."""
    ranks = torch.minimum(first.any(-2).sum(-1), second.any(-2).sum(-1))
    return torch.linalg.svdvals((first.mT @ second).cpu()).sum(-1) / ranks.cpu().clamp_min(1)


def speller(tokenizer: Any) -> Callable[[list[list[int]]], list[list[str]]]:
    text = cache(partial(token_text, tokenizer))
    return lambda rows: [list(map(text, row)) for row in rows]
