"""The paper's Adam recipe, and Muon, which learns this task in far fewer steps."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    """Momentum whose updates are made near-orthogonal (Jordan et al., 2024).

    torch's own version works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": 0.95, "weight_decay": 0.05})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                update = _orthogonalise(matrix.grad.lerp(average, group["momentum"]))
                as_large_as_adams = 0.2 * max(matrix.shape) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * as_large_as_adams)


def build_optimizers(model: nn.Module, kind: str, lr: float) -> list[torch.optim.Optimizer]:
    named = dict(model.named_parameters())
    matrices = [name for name in named if ".layers." in name and named[name].ndim == 2]
    muon = [Muon([named.pop(name) for name in matrices], lr)] if kind == "muon" else []
    return [*muon, torch.optim.Adam(named.values(), lr, betas=(0.9, 0.98), eps=1e-9, fused=True)]


def rate_factor(kind: str, step: int, warmup: int, steps: int) -> float:
    """A linear warm-up, then Adam's inverse square root or Muon's straight line to zero."""
    if step < warmup:
        return (step + 1) / warmup
    return (warmup / step) ** 0.5 if kind == "adam" else (steps - step) / (steps - warmup)


def _orthogonalise(update: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which push every singular value towards one."""
    if update.shape[0] > update.shape[1]:
        return _orthogonalise(update.T).T
    update = update / update.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = update @ update.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        update = torch.addmm(update, polynomial, update, beta=3.4445)
    return update
