"""Zeroing chosen FFN units at a prompt's last token."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from twinlens.lenses.ffn.anatomy import Anatomy
from twinlens.lenses.ffn.passage import Ids, Passage
from twinlens.models.sites import Site

Units = Mapping[int, Sequence[int]]  # by layer


class Ablation:
    """Runs all but the last token once, so that each trial costs one token a prompt."""

    def __init__(self, anatomy: Anatomy, prompts: list[Ids]) -> None:
        self.anatomy = anatomy
        self.passage, rest = Passage.after_shared_start(anatomy, prompts, keep=2)
        self.passage.feed([row[:-1] for row in rest])
        self.last = [row[-1:] for row in rest]

    def logits(self, zeroed: Sequence[Units]) -> Tensor:
        """The next token's logits, with each prompt's own units zeroed."""
        with ExitStack() as hooks:
            for index in {layer for units in zeroed for layer in units}:
                mask = torch.zeros(len(zeroed), self.anatomy.units, dtype=torch.bool)
                for row, units in enumerate(zeroed):
                    mask[row, list(units.get(index, ()))] = True
                hooks.enter_context(
                    Site(self.anatomy.layers[index].down, "input").visit(partial(_zero, mask))
                )
            return self.anatomy.logits(self.passage.fork().feed(self.last)).cpu()


def _zero(mask: Tensor, activations: Tensor) -> Tensor:
    return activations.masked_fill(mask.to(activations.device).view_as(activations), 0)
