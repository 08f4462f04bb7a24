"""From the residual stream to logits: the final norm, then the unembedding (Eq. 3)."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from twinlens.models.kernels import WIDENED_ROWS, float32_product
from twinlens.models.norms import Norm
from twinlens.models.top_tokens import TopTokens
from twinlens.models.weights import bias_of, weight_of


class Unembedding:
    """Everything is in float32, whatever the model's own precision."""

    def __init__(self, model: Any, norm: Norm, logit_scale: float) -> None:
        head = model.get_output_embeddings()
        self.norm, self.logit_scale = norm, logit_scale
        weight = weight_of(head)
        self.weight = weight.detach()
        self.vocabulary = len(self.weight)
        self.bias = bias_of(head).float() + getattr(model, "final_logits_bias", [0])[0]
        self._has_bias = bool(self.bias.any())
        self._soft_cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        self._product = float32_product(self.weight)
        self._top_tokens = TopTokens(weight, self.bias)

    def logits(self, normed: Tensor) -> Tensor:
        """From the final norm's output, and before any soft cap."""
        logits = self._product(normed.float())
        if self._has_bias:
            logits += self.bias
        return logits if self.logit_scale == 1 else logits.mul_(self.logit_scale)

    def top_logits(self, normed: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """`logits(normed).topk(count)`, found without making them all."""
        logits, tokens = self._top_tokens(normed, count)
        return logits * self.logit_scale, tokens

    def capped(self, logits: Tensor) -> Tensor:
        return (logits / self._soft_cap).tanh() * self._soft_cap if self._soft_cap else logits

    def rows(self, tokens: Tensor) -> Tensor:
        return self.weight[tokens.to(self.weight.device)].float()

    def direction(self, rows: Tensor, final_scale: Tensor) -> Tensor:
        """u: what a write to the residual stream is dotted with, to give its share of a logit."""
        return self.norm.fold_into(rows) / final_scale.to(rows.device) * self.logit_scale

    def token_directions(self, tokens: Tensor) -> Tensor:
        """û: each token's direction in the residual stream, less the mean, at length 1."""
        return torch.nn.functional.normalize(self._centred_directions(self.rows(tokens)), dim=-1)

    def along_tokens(self, vectors: Tensor) -> Tensor:
        """(rows, vocabulary): vector·û for every token, with no copy of the unembedding."""
        gained = self.norm.centred(vectors.to(self.weight.device)) * self._gain
        products = self._product(gained)
        products -= (gained @ self.mean_row)[:, None]
        return products.mul_(self._inverse_lengths)

    @cached_property
    def mean_row(self) -> Tensor:
        sums = [rows.sum(0, dtype=torch.float32) for rows in self.weight.split(WIDENED_ROWS)]
        return torch.stack(sums).sum(0) / self.vocabulary

    @cached_property
    def _gain(self) -> Tensor:
        return self.norm.gain.to(self.weight.device)

    @cached_property
    def _inverse_lengths(self) -> Tensor:
        pieces = self.weight.split(WIDENED_ROWS)
        lengths = [self._centred_directions(rows.float()).norm(dim=1) for rows in pieces]
        return 1 / torch.cat(lengths).clamp_min(1e-12)

    def _centred_directions(self, rows: Tensor) -> Tensor:
        return self.norm.fold_into(rows - self.mean_row)
