"""Depth as a few floors and upright walls, which keep lines straight from wherever they are seen."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry import to_nearness
from msd_model.generators.patches.cuts import cut_pieces, neighbours_within

GUESSES, MOST_PLANES = 256, 7
TOLERANCE = 0.05
"""In nearness. A depth further than this from a plane does not belong to it."""
CREASE_WEIGHT = 13.0
"""Of a step in nearness between two planes, beside the cost of a cell that fits neither."""
MISFIT_WEIGHT = 0.4
NEIGHBOURHOOD = 6
"""In cells: how far apart the two points that make a wall may lie."""


def snap_to_planes(
    inverse_depth: Float[Tensor, "rows columns"],
    weight: Float[Tensor, "rows columns"],
    level_rays: Float[Tensor, "3 rows columns"],
    random: torch.Generator,
) -> Float[Tensor, "rows columns"]:
    """`level_rays` are in axes right, down and ahead. On a plane, inverse depth is linear in them."""
    guesses = _guess_planes(inverse_depth, weight, level_rays, random) @ level_rays.flatten(1)
    guesses = guesses.clamp(min=0)
    nearness = to_nearness(guesses)
    gaps = (nearness - to_nearness(inverse_depth.flatten())).abs() / TOLERANCE
    misfit = (gaps.clamp(max=1) + 0.15 * gaps) * weight.flatten()
    chosen = [int(misfit.sum(1).argmin())]
    for _ in range(MOST_PLANES - 1):
        chosen.append(int(torch.minimum(misfit, misfit[chosen].amin(0)).sum(1).argmin()))
    neighbours = neighbours_within(torch.ones_like(weight, dtype=torch.bool))
    labels = cut_pieces(CREASE_WEIGHT * nearness[chosen, :, None], MISFIT_WEIGHT * misfit[chosen], neighbours)
    return guesses[chosen].gather(0, labels[None]).view_as(inverse_depth)


def _guess_planes(inverse: Tensor, weight: Tensor, rays: Tensor, random: torch.Generator) -> Float[Tensor, "planes 3"]:
    """Floors through one cell, walls through two, and the sky."""
    rows, columns = inverse.shape
    first = torch.multinomial(weight.flatten() + 1e-6, GUESSES, replacement=True, generator=random)
    steps = torch.randint(-NEIGHBOURHOOD, NEIGHBOURHOOD + 1, (2, GUESSES), generator=random)
    second = (first // columns + steps[0]).clamp(0, rows - 1) * columns + (first % columns + 2 * steps[1]).clamp(
        0, columns - 1
    )
    (x, y, z), (other_x, _, other_z) = rays.flatten(1)[:, first], rays.flatten(1)[:, second]
    here = inverse.flatten()[first]
    there = inverse.flatten()[second]
    none = torch.zeros(GUESSES)
    floors = torch.stack([none, here / y, none], 1)[y.abs() > 0.03]
    spread = x * other_z - z * other_x
    walls = torch.stack([here * other_z - there * z, none, there * x - here * other_x], 1) / spread[:, None]
    facing = torch.stack([none, none, here / z], 1)[z > 0.03]
    return F.pad(torch.cat([floors, walls[spread.abs() > 0.03], facing[:32]]), (0, 0, 0, 1))
