"""What each attention head brings to a prompt's last token, from each source token."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from transformers import DynamicCache

from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import MISFITS, Anatomy, Layer, misfit
from twinlens.lm.passes import Batch, Record, record
from twinlens.lm.query import Query
from twinlens.models.checks import tolerance
from twinlens.models.inspection import model_name
from twinlens.models.sites import Site, Visit
from twinlens.models.weights import bias_of, weight_of


@dataclass(frozen=True)
class Heads:
    """One layer's attention at the last token."""

    layer: Layer
    weights: Tensor  # (heads, source tokens)
    values: Tensor  # (heads, source tokens, head width)

    def output(self) -> Tensor:
        """(1, width), before any norm that follows."""
        mixed = (self.weights[..., None] * self.values).sum(1).flatten()[None]
        return mixed @ weight_of(self.layer.heads_out).float().T + bias_of(self.layer.heads_out)

    def contributions(self, direction: Tensor) -> Tensor:
        """(heads, source tokens): each one's write to the stream, along a (1, width) direction."""
        post_norm = self.layer.attention_post_norm
        direction = self.layer.before_write(direction, self.output(), post_norm)
        by_head = (direction @ weight_of(self.layer.heads_out).float()).view(len(self.weights), -1)
        return self.weights * (self.values @ by_head[..., None])[..., 0]


def record_with_heads(anatomy: Anatomy, query: Query) -> tuple[Record, list[Heads]]:
    """One prompt's pass. The model must use eager attention, which gives its weights."""
    batch = Batch(anatomy, [query])
    batch.cache = DynamicCache()  # one that keeps the tokens that a sliding window has passed
    weights: dict[int, Tensor] = {}

    def keep(index: int, every_token: Tensor | None) -> None:
        if every_token is not None:
            weights[index] = every_token[0, :, -1].to(torch.float32, copy=True)

    visits: list[Visit] = [
        (Site(layer.attention, "output", 1), partial(keep, index))
        for index, layer in enumerate(anatomy.layers)
    ]
    try:
        seen = record(batch, [query], interventions=visits)
        heads = []
        for index, layer in enumerate(anatomy.layers):
            values = batch.cache.layers[index].values[0].float()
            sharing = len(weights[index]) // len(values)  # heads that read the same values
            heads.append(Heads(layer, weights[index], values.repeat_interleave(sharing, 0)))
            _check(anatomy, heads[-1], seen.layers[index]["attention"], index)
    except (KeyError, *MISFITS) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise misfit(anatomy.model, f"its attention cannot be split by head ({error})") from error
    return seen, heads


def _check(anatomy: Anatomy, heads: Heads, write: Tensor, index: int) -> None:
    post_norm = heads.layer.attention_post_norm
    ours = post_norm(heads.output()) if post_norm else heads.output()
    if not (ours - write).norm() <= tolerance(anatomy.model) * write.norm() + 1e-6:
        raise TwinlensError(
            f"{model_name(anatomy.model)} fails the chain's self-check: the heads of layer {index} "
            "do not sum to what its attention writes. Is there a hook on it?"
        )
