"""Ridge regression from running sums, so that memory does not grow with the data."""

import torch
from torch import Tensor

RIDGE = 1e-4  # of the mean diagonal of XᵀX


class RidgeSums:
    """What it takes to regress one set of targets on each of several sets of states."""

    def __init__(self, sites: int, width: int, device: torch.device) -> None:
        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.float64, device=device)

        self.count = 0
        self.x = zeros(sites, width)
        self.xx = zeros(sites, width, width)
        self.xy = zeros(sites, width, width)
        self.y = zeros(width)
        self.yy = zeros()

    def add(self, states: Tensor, targets: Tensor) -> None:
        """Count (sites, positions, width) states, with their (positions, width) targets."""
        y = targets.to(self.y)
        self.count += len(y)
        self.y += y.sum(0)
        self.yy += y.square().sum()
        for site, site_states in enumerate(states):
            x = site_states.to(self.x)
            self.x[site] += x.sum(0)
            self.xx[site].addmm_(x.T, x)
            self.xy[site].addmm_(x.T, y)

    def solve(self, site: int) -> tuple[Tensor, Tensor]:
        """The weight (outputs, inputs) and bias of one site's map, in float32 on the CPU.

        Regression shrinks towards the mean, which a decoder reads badly: on average a prediction
        holds only R² of its target's distance from the mean. So that distance is divided by R².
        """
        x_mean, y_mean = self.x[site] / self.count, self.y / self.count
        covariance = self.xx[site] / self.count - x_mean.outer(x_mean)
        cross_covariance = self.xy[site] / self.count - x_mean.outer(y_mean)
        penalty = RIDGE * self.xx[site].diagonal().mean() / self.count
        identity = torch.eye(len(x_mean)).to(covariance)
        weight = torch.linalg.solve(covariance + penalty * identity, cross_covariance)

        target_variance = self.yy / self.count - y_mean.square().sum()
        predicted_variance = (weight * (covariance @ weight)).sum()
        if predicted_variance > 0:
            weight *= target_variance / predicted_variance
        bias = y_mean - x_mean @ weight
        return weight.T.float().cpu(), bias.float().cpu()
