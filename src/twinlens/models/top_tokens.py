"""The top few tokens of a large vocabulary, without all of its float32 logits.

The vocabulary is screened in int8. Every token that rounding could have kept off the top is then
rescored in float32.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from twinlens.models.kernels import BLOCK, float32_product, logit_chunks, top_tokens
from twinlens.models.screening import Screen, has_screen, screen_of, suits_screening

MOST_CANDIDATES = 256  # a row, on average. Past that, the plain product is quicker.
# Making a screen takes as long as screening saves on this many rows, so a short job makes none.
WORTHWHILE_ROWS = 1024
ROWS_PER_PASS = 32  # fewer rows take no less time, since the weight has to be read


class TopTokens:
    """`(hidden @ weight.T + bias).topk(count)` in float32, on any device.

    Args:
        weight: (vocabulary, width).
        bias: (vocabulary,).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight
        self.bias = bias.detach().float() if bias is not None and bias.any() else None
        self.product = float32_product(weight.detach())
        self.screen: Screen | None = None
        self.rows_seen = 0

    def __call__(
        self, hidden: Tensor, count: int = 1, suppressed: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        """The logits and ids, each (rows, count) and best first, for (rows, width) states."""
        self.rows_seen += max(len(hidden), ROWS_PER_PASS)
        is_worthwhile = self.rows_seen >= WORTHWHILE_ROWS or has_screen(self.weight)
        if not self.screen and is_worthwhile and suits_screening(self.weight):
            self.screen = screen_of(self.weight)
        logits, tokens = [], []
        for rows in logit_chunks(hidden.float(), len(self.weight)):
            found = self._screened(rows, count, suppressed) or self._plain(rows, count, suppressed)
            logits.append(found[0])
            tokens.append(found[1])
        return torch.cat(logits), torch.cat(tokens)

    def _plain(
        self, hidden: Tensor, count: int, suppressed: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        logits = self.product(hidden)
        if self.bias is not None:
            logits += self.bias
        logits[:, list(suppressed)] = -torch.inf
        tokens = top_tokens(logits, count)
        return logits.gather(1, tokens), tokens

    def _screened(
        self, hidden: Tensor, count: int, suppressed: Sequence[int]
    ) -> tuple[Tensor, Tensor] | None:
        """None where screening is not to be had, or would not pay."""
        if self.screen is None or count > BLOCK or not hidden.isfinite().all():
            return None
        ceilings, unit, shift = self.screen.ceilings(hidden, self.bias, suppressed)
        blocks = ceilings.unflatten(1, (-1, BLOCK))
        block_ceilings = blocks.amax(2)

        # Any `count` tokens set a floor, which the true top ones reach. Good ones set a high one.
        every_row = torch.arange(len(hidden))[:, None]
        best_ceilings, best_blocks = block_ceilings.topk(count)
        if best_ceilings.isneginf().any():
            return None
        guesses = best_blocks * BLOCK + blocks[every_row, best_blocks].argmax(2)
        floor = self._rescored(hidden, every_row, guesses).amin(1, keepdim=True)
        floor = torch.minimum((floor - shift) / unit, best_ceilings[:, -1:])

        rows, open_blocks = (block_ceilings >= floor).nonzero(as_tuple=True)
        pairs, places = (blocks[rows, open_blocks] >= floor[rows]).nonzero(as_tuple=True)
        if len(pairs) > MOST_CANDIDATES * len(hidden):
            return None
        rows, candidates = rows[pairs], open_blocks[pairs] * BLOCK + places
        logits = self._rescored(hidden, rows, candidates)
        if (logits > ceilings[rows, candidates] * unit[rows, 0] + shift[rows, 0]).any():
            return None  # a ceiling that does not hold rules nothing out
        return _best_of_each_row(rows, candidates, logits, count)

    def _rescored(self, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        logits = torch.linalg.vecdot(self.weight.detach()[tokens].float(), hidden[rows])
        return logits if self.bias is None else logits + self.bias[tokens]


def _best_of_each_row(
    rows: Tensor, tokens: Tensor, logits: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """From a list of (row, token, logit) that has at least `count` entries for every row."""
    order = logits.argsort(descending=True, stable=True)
    order = order[rows[order].argsort(stable=True)]
    sizes = rows.bincount()
    best = order[(sizes.cumsum(0) - sizes)[:, None] + torch.arange(count)]
    return logits[best], tokens[best]
