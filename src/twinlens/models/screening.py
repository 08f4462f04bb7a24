"""The top few tokens of a large vocabulary, without all of its float32 logits.

The vocabulary is screened in int8, which a CPU with VNNI units multiplies three times as fast.
Every token that rounding could have kept off the top is then rescored in float32.
oneDNN's int8 operators are private to torch, and this is their one home.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from twinlens.models.kernels import BLOCK, float32_product, logit_chunks, top_tokens

SMALLEST_VOCABULARY = 8192  # below which screening saves less than it costs
# A logit's rounding error is a sum of hundreds of independent ones. This is the margin for it, in
# standard deviations. By their sub-Gaussian tail, it is passed less than once in 10^10 times.
MARGIN = 7
MOST_CANDIDATES = 256  # a row, on average. Past that, the plain product is quicker.
QUANTISED_ROWS = 2048  # of the unembedding, at a time


class TopTokens:
    """`(hidden @ weight.T + bias).topk(count)` in float32, on any device.

    Args:
        weight: (vocabulary, width).
        bias: (vocabulary,).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight.detach()
        self.bias = bias.detach().float() if bias is not None and bias.any() else None
        self.screen = _Screen(self.weight) if _suits_screening(self.weight) else None
        self.product = float32_product(self.weight)

    def __call__(
        self, hidden: Tensor, count: int = 1, suppressed: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        """The logits and ids, each (rows, count) and best first, for (rows, width) states."""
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
        return _best_of_each_row(rows, candidates, self._rescored(hidden, rows, candidates), count)

    def _rescored(self, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        logits = torch.linalg.vecdot(self.weight[tokens].float(), hidden[rows])
        return logits if self.bias is None else logits + self.bias[tokens]


class _Screen:
    """The unembedding in int8, with what it takes to bound the error of using it."""

    def __init__(self, weight: Tensor) -> None:
        self.vocabulary, width = weight.shape
        # The mean row moves all logits alike, and would only take up bits.
        sample = weight[:: self.vocabulary // QUANTISED_ROWS].float()
        self.mean = sample.mean(0)
        # Features differ widely in size. Each one's scale is moved over to the hidden states.
        self.feature_scales = _nonzero(sample.std(0))

        size = -(-self.vocabulary // BLOCK) * BLOCK
        integers = torch.zeros(size, width, dtype=torch.int8)
        self.steps, self.norms = torch.ones(size), torch.zeros(size)
        for start in range(0, self.vocabulary, QUANTISED_ROWS):
            rows = (weight[start : start + QUANTISED_ROWS] - self.mean).div_(self.feature_scales)
            tokens = slice(start, start + len(rows))
            self.norms[tokens] = rows.norm(dim=1)
            integers[tokens], self.steps[tokens] = _rounded(rows)
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self.zero_points = torch.zeros(size, dtype=torch.long)

    def ceilings(
        self, hidden: Tensor, bias: Tensor | None, suppressed: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`ceilings`, `unit` and `shift`: no logit is above ceilings * unit + shift."""
        integers, unit = _rounded(hidden * self.feature_scales)
        unit = unit[:, None]
        # Rounding either factor is off by up to half a step, evenly: a variance of 1/12.
        variances = (self.norms.square() + (self.steps * integers.norm(dim=1).max()).square()) / 12
        margins = MARGIN * variances.sqrt()
        margins[list(suppressed)] = -torch.inf
        margins[self.vocabulary :] = -torch.inf
        unsigned = (integers + 128).to(torch.uint8)  # signed inputs get a very slow kernel
        ceilings = torch.ops.onednn.qlinear_pointwise(
            *(unsigned, 1.0, 128),
            *(self.packed, self.steps, self.zero_points),
            *(margins, 1.0, 0, torch.float32, "none", [], ""),
        )
        if bias is not None:
            ceilings[:, : self.vocabulary].addcdiv_(bias, unit)
        return ceilings, unit, (hidden @ self.mean)[:, None]


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and each row's step. It overwrites `rows`."""
    steps = _nonzero(rows.abs().amax(1) / 127)
    return rows.div_(steps[:, None]).round_(), steps


def _nonzero(scales: Tensor) -> Tensor:
    return scales.clamp(min=1e-12)


def _best_of_each_row(
    rows: Tensor, tokens: Tensor, logits: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """From a list of (row, token, logit) that has at least `count` entries for every row."""
    order = logits.argsort(descending=True, stable=True)
    order = order[rows[order].argsort(stable=True)]
    sizes = rows.bincount()
    best = order[(sizes.cumsum(0) - sizes)[:, None] + torch.arange(count)]
    return logits[best], tokens[best]


def _suits_screening(weight: Tensor) -> bool:
    operators = "qlinear_prepack", "qlinear_pointwise"
    available = all(hasattr(torch.ops.onednn, name) for name in operators)
    # Without VNNI, oneDNN's int8 sums can saturate.
    has_vnni = getattr(torch.cpu, "_is_vnni_supported", lambda: False)()
    return available and has_vnni and weight.is_cpu and len(weight) >= SMALLEST_VOCABULARY
