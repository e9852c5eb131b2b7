"""Where along a keyframe's rays the sources saw nothing, so that nothing may be painted there."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry import Cameras, Size, from_nearness, limited_size, to_nearness
from msd_geometry.images import blur_images
from msd_model.generators.patches.sources import APPEARANCE, SourceViews

RAYS, LEVELS = 30 * 52, 32
"""The levels are even steps of nearness."""
CLEARLY_BEFORE = 0.025
"""In nearness."""


@dataclass(frozen=True)
class Emptiness:
    shares: Float[Tensor, "levels rows columns"]
    """Of the views that looked at each place, those that saw past it. One wrong depth counts for little."""

    @classmethod
    def along(cls, camera: Cameras, sources: SourceViews) -> "Emptiness":
        small = camera.resized(limited_size(camera.size, RAYS))
        depths = sources.unit / from_nearness((torch.arange(LEVELS) + 0.5) / LEVELS, 0)
        points = (
            small.centres.float().view(1, 3, 1, 1) + small.rays(depths.device).flatten(2)[:, :, None] * depths[:, None]
        )
        seen, nearness, in_view = sources.look_at(points, slice(APPEARANCE, APPEARANCE + 1))
        lead = nearness - to_nearness(seen[:, 0])
        empty = (in_view & (lead > CLEARLY_BEFORE)).sum(0)
        solid = (in_view & (lead.abs() <= CLEARLY_BEFORE)).sum(0)
        return cls((empty / (empty + 2 * solid + 0.3)).view(LEVELS, *small.size))

    def on(self, size: Size) -> Float[Tensor, "levels rows columns"]:
        return F.interpolate(self.shares[None], size, mode="bilinear", antialias=True)[0]

    def beside(self, holes: Float[Tensor, "rows columns"], reach: int) -> Float[Tensor, "levels rows columns"]:
        """The mean over the holes within about `reach` cells, or 0 where there are none."""
        size = self.shares.shape[1], self.shares.shape[2]
        weight = F.adaptive_avg_pool2d(holes[None], size)
        sums = blur_images(torch.cat([self.shares * weight, weight])[None], 0.5 * reach * size[0] / len(holes))
        return F.interpolate(sums[:, :-1] / (sums[:, -1:] + 0.01), holes.shape, mode="bilinear")[0]


def at_depths(levels: Float[Tensor, "levels *points"], inverse_depth: Float[Tensor, "count *points"]) -> Tensor:
    """Each point's entry for the level at or just behind its depth."""
    return levels.gather(0, (to_nearness(inverse_depth) * LEVELS - 0.5).long().clamp_(0, LEVELS - 1))
