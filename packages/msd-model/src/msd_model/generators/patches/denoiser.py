"""The denoiser: the posterior mean over the memory's own patches, in closed form.

For a finite set of patches p, the posterior given a state with a noise level for each token is proportional to
exp(-Σ (xᵢ - pᵢ)² / 2σᵢ²), in variance-exploding terms. Tokens with little noise decide the match, so trust rides the
noise. The warp is a second observation at every step, as the transformer's warp channel is.
"""

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from msd_geometry import Size

GAIN = 10.0
"""From features to the state, whose noise has unit variance."""
MISFIT = 0.16
"""How far a feature of a place may lie from that of the best patch for it, even with no noise."""
WIDEST, NARROWEST = 5.0, 3.0
"""In tokens: the deviation of a patch's Gaussian window at σ = 1 and at σ = 0."""
STRIDE = 2
SHORTLIST = 16
"""Placements drawn for each patch."""


class PatchDenoiser:
    """Call it with a state [rows, columns, channels] and its noise levels, for the clean sample."""

    def __init__(
        self,
        candidates: Float[Tensor, "channels placements tokens"],
        price: Float[Tensor, "placements tokens"],
        warp: Float[Tensor, "rows columns channels"],
        knownness: Float[Tensor, "rows columns"],
        mirrored: Bool[Tensor, "placements"],
        random: torch.Generator,
    ) -> None:
        """`price` is the negative log prior of each token of each placement, in squared feature distance."""
        self._apart = _distances_to_patches((warp.shape[0], warp.shape[1]))
        misfit = (candidates - warp.flatten(0, 1).T[:, None]).square_().sum(0)
        cost = (misfit * knownness.flatten() + price).T / (2 * MISFIT**2)
        self.shortlist = self._draw_shortlist(cost, mirrored, random)
        """The placements that are considered."""
        self._cost = cost[:, self.shortlist]
        self._values = candidates[:, self.shortlist].permute(2, 0, 1).contiguous()
        self._squares = self._values.square().sum(1)
        self.shares = torch.zeros_like(self._cost)
        """Of each shortlisted placement in each token, at the latest call."""

    def __call__(self, state: Tensor, sigma: Float[Tensor, "rows columns"]) -> Tensor:
        level = sigma.reshape(-1, 1)
        signal = GAIN * (1 - level)
        variance = level**2 + (signal * MISFIT) ** 2
        overlap = (state.flatten(0, 1)[:, None] @ self._values)[:, 0]
        cost = self._cost + (signal**2 * self._squares - 2 * signal * overlap) / (2 * variance)
        windows = self._windows(NARROWEST + (WIDEST - NARROWEST) * float(sigma.max()))
        posterior = _softmin(windows @ cost)
        votes = windows.square()
        self.shares = (votes / votes.sum(0)).T @ posterior
        return GAIN * (self._values @ self.shares[..., None]).view_as(state)

    def _windows(self, deviation: float) -> Float[Tensor, "patches tokens"]:
        return (self._apart / (-2 * deviation**2)).clamp(min=-12).exp()

    def _draw_shortlist(self, cost: Tensor, mirrored: Tensor, random: torch.Generator) -> Int64[Tensor, "placements"]:
        """A sample without replacement from each patch's posterior given the warp alone, by Gumbel's trick."""
        whole = self._windows(WIDEST) @ cost
        # Pieces of both hands would meet in a mirror line, so a keyframe takes the hand that fits it better.
        cost = cost + 1e3 * (mirrored ^ (whole[:, mirrored].amin(1).sum() < whole[:, ~mirrored].amin(1).sum()))
        lists = []
        for deviation in (WIDEST, NARROWEST):
            energy = self._windows(deviation) @ cost
            energy += torch.rand(energy.shape, generator=random).clamp_(min=1e-9).log_().neg_().log_()
            lists.append(energy.topk(min(SHORTLIST, energy.shape[1]), largest=False).indices)
        shortlist: Tensor = torch.cat(lists).unique()
        return shortlist


def _softmin(energy: Tensor) -> Tensor:
    # Subnormal numbers would slow the products that follow many times over.
    return (energy.amin(1, keepdim=True) - energy).clamp(min=-30).softmax(1)


def _distances_to_patches(size: Size) -> Float[Tensor, "patches tokens"]:
    """Squared, from each patch's centre."""
    tokens = torch.cartesian_prod(*(torch.arange(float(side)) for side in size))
    centres = torch.cartesian_prod(*(torch.linspace(0, side - 1, side // STRIDE + 1) for side in size))
    return (centres[:, None] - tokens).square().sum(-1)
