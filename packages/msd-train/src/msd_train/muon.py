"""Muon (Jordan et al., 2024). torch's own always multiplies in bf16, which some CPUs do a hundred times slower."""

from collections.abc import Iterable

import torch
from torch import Tensor

from msd_model.acceleration import has_bfloat16

MOMENTUM, WEIGHT_DECAY = 0.95, 0.02
ADAMW_RMS = 0.2
"""Updates are scaled to this, so that one learning rate serves both."""
QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """A kernel counts as a matrix with a row for each output channel."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            gradient = weight.grad.flatten(1)
            state = self.state[weight]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradient)
            momentum = state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM)
            update = _orthogonalised(gradient.lerp(momentum, MOMENTUM))
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
            weight.sub_(update.reshape_as(weight), alpha=group["lr"] * ADAMW_RMS * max(update.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz iterations bring every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    linear, cubic, quintic = QUINTIC
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
