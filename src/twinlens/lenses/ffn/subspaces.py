"""The subspace that some keys span, and projections on it (Eq. 5 to 7)."""

import torch
from torch import Tensor

from twinlens.lenses.ffn.parts.layer import Layer


def key_basis(layer: Layer, units: Tensor, keys: str) -> Tensor:
    """An orthonormal basis of (positions, k) units' keys. All but `raw` take in their norm."""
    found = layer.ffn.keys(units)
    sides = {"up": [found.up], "both": [found.gate, found.up]}.get(keys, [found.gate])
    rows = torch.cat(sides, 1)
    return orthonormal_basis(layer.norm.fold_into(rows) if layer.norm and keys != "raw" else rows)


def orthonormal_basis(vectors: Tensor) -> Tensor:
    """(positions, k, width) -> (positions, width, k), with a zero column for a null direction."""
    q, r = torch.linalg.qr(vectors.mT)
    rotation, strengths, _ = torch.linalg.svd(r, full_matrices=False)
    noise = strengths[:, :1] * max(vectors.shape[1:]) * torch.finfo(vectors.dtype).eps
    return q @ (rotation * (strengths > noise)[:, None])


def project(vectors: Tensor, basis: Tensor) -> Tensor:
    """Each position's vector, projected on its own subspace."""
    return (vectors.to(basis.device)[:, None] @ basis @ basis.mT)[:, 0]


def subspace_similarity(first: Tensor, second: Tensor) -> Tensor:
    """The mean singular value of QᵢᵀQⱼ, over the directions that both bases have."""
    ranks = torch.minimum(first.any(-2).sum(-1), second.any(-2).sum(-1))
    return torch.linalg.svdvals((first.mT @ second).cpu()).sum(-1) / ranks.cpu().clamp_min(1)
