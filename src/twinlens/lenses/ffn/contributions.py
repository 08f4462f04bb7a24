"""What each part of the model adds to the target's logit (Eq. 1 and 2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens.lenses.ffn.parts.anatomy import Anatomy
from twinlens.lenses.ffn.parts.layer import Layer
from twinlens.lenses.ffn.parts.unembedding import Unembedding
from twinlens.lenses.ffn.prompts.query import NO_CONTRAST, OWN_CHOICE, Query
from twinlens.lenses.ffn.recording import Record, Seen
from twinlens.models.checks import require_finite


@dataclass(frozen=True)
class Directions:
    """u for each position, (positions, width). With a contrast, the two are the same."""

    plain: Tensor
    centred: Tensor  # less the vocabulary's mean, since a shift of all logits changes nothing


def next_token_logits(anatomy: Anatomy, record: Record) -> Tensor:
    """(positions, vocabulary), before any soft cap."""
    logits = anatomy.unembedding.logits(record.normed)
    require_finite(logits, anatomy.model)
    return logits


def targets_of(queries: Sequence[Query], logits: Tensor) -> Tensor:
    """The token to explain at each position: the one given, or the model's own choice."""
    given = torch.tensor([target for query in queries for target in query.targets])
    return torch.where(given == OWN_CHOICE, logits.argmax(1).cpu(), given)


def contrasts_of(queries: Sequence[Query]) -> Tensor:
    return torch.tensor([query.contrast for query in queries for _ in query.positions])


def directions_of(
    unembedding: Unembedding, final_scale: Tensor, targets: Tensor, contrasts: Tensor | None = None
) -> Directions:
    """`final_scale` is what the final norm divides each position's residual by, (positions, 1)."""
    rows = unembedding.rows(targets)
    plain, centred = rows, rows - unembedding.mean_row
    if contrasts is not None:
        has_contrast = (contrasts != NO_CONTRAST).to(rows.device)[:, None]
        difference = rows - unembedding.rows(contrasts)
        plain = difference.where(has_contrast, plain)
        centred = difference.where(has_contrast, centred)
    return Directions(
        unembedding.direction(plain, final_scale), unembedding.direction(centred, final_scale)
    )


def layer_contributions(
    layer: Layer, seen: Seen, direction: Tensor, centred_direction: Tensor
) -> dict[str, Tensor]:
    """Each block's whole write to the residual stream, dotted with u. They are in logits."""
    ffn_write = layer.ffn_write(seen["ffn_output"])
    contributions = {
        "contribution": along(ffn_write, direction),
        "centred_contribution": along(ffn_write, centred_direction),
    }
    for name in ("attention", "cross_attention"):
        if name in seen:
            write = seen[name] * layer.write_scale
            contributions[f"{name}_contribution"] = along(write, direction)
    return contributions


def along(vectors: Tensor, directions: Tensor) -> Tensor:
    """Each vector's dot product with its direction, on the CPU."""
    return (vectors * directions.to(vectors.device)).sum(-1).cpu()
