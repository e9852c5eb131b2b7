"""What a keyframe starts from, on the grids that the painter works on."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry import Size, Warp, limited_size, to_nearness
from msd_geometry.images import blur_images, dilate_images, fill_holes
from msd_model.generators.patches.layers import Picture
from msd_model.generators.patches.sources import TOKEN, appearance, area_mean

CELLS = 90 * 156
HINT, BACKGROUND = 0.15, 0.6
"""The knownness of a point that the warp leaves out, and of a background that is carried on behind an edge."""
SILHOUETTE, SILHOUETTE_REACH = 0.04, 5
"""A step in nearness, within this many cells."""


def cell_grid(size: Size) -> Size:
    return limited_size(size, CELLS)


@dataclass(frozen=True)
class Canvas:
    planes: Float[Tensor, "5 rows columns"]
    """Appearance and inverse depth of each cell, extended smoothly into the holes."""
    knownness: Float[Tensor, "rows columns"]
    kept: Float[Tensor, "rows columns"]
    """The share of each cell that needs no paint."""
    fixed: Float[Tensor, "rows columns"]
    """The share that stays in front of whatever is painted."""

    @classmethod
    def of(cls, picture: Picture, hint: Warp) -> "Canvas":
        """`hint` shows, on the grid of cells, even the points whose depth is too unsure for the warp."""
        cells = hint.coverage.shape[1], hint.coverage.shape[2]
        covered = (picture.knownness > 0).float()
        stack = torch.cat([picture.colour, torch.stack([picture.inverse_depth, torch.ones_like(covered)])]) * covered
        stack = torch.cat([stack, torch.stack([picture.knownness, picture.kept, picture.fixed])])
        values, coverage, knownness, kept, fixed = area_mean(stack[None], cells).split([4, 1, 1, 1, 1], 1)
        inland = dilate_images(1 - coverage, 1) < 0.5
        values = values / coverage.clamp(min=1e-6)
        hinted = (hint.coverage[None] > 0) & (knownness < HINT)
        values = torch.where(hinted, torch.cat([hint.colour, hint.inverse_depth[None]], 1), values)
        values = fill_holes(values, ((coverage > 0.05) | hinted).float())
        texture = fill_holes(appearance(values[:, :3], inland)[:, 3:], inland.float(), empty=0.1)
        planes = torch.cat([values[:, :3], texture, values[:, 3:]], 1)
        knownness = knownness.masked_fill(hinted, HINT).clamp(0, 1)
        behind, hidden = _behind_silhouettes(planes, kept)
        planes = torch.where(hidden, behind, planes)
        knownness = knownness.masked_fill(hidden, BACKGROUND)
        return cls(planes[0], knownness[0, 0], kept[0, 0].clamp(0, 1), fixed[0, 0].clamp(0, 1))

    @property
    def cells(self) -> Size:
        return self.kept.shape[0], self.kept.shape[1]

    @property
    def tokens(self) -> Size:
        return max(2, round(self.cells[0] / TOKEN)), max(2, round(self.cells[1] / TOKEN))


def _behind_silhouettes(planes: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The background carried on, and where it stands in for the canvas: in and beside narrow holes.

    Such a hole is what an object hid. Matched to the object too, it would be painted with a second one.
    """
    solid = kept > 0.9
    nearness = to_nearness(planes[:, -1:])
    furthest = -dilate_images(-nearness.masked_fill(~solid, 1), SILHOUETTE_REACH)
    background = solid & (nearness < furthest + SILHOUETTE)
    narrow = ~solid & (blur_images(kept, SILHOUETTE_REACH) > 0.65)
    beside = dilate_images(narrow.float(), SILHOUETTE_REACH) > 0
    return fill_holes(planes, background.float()), narrow | (beside & solid & ~background)
