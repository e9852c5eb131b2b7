"""Z-buffered rasterisation of footprints, in torch for any device. `raster_cpu` is its fast twin.

A footprint becomes the box that bounds it on the screen; the boxes of one surface tile without gaps at any
magnification. The first pass keeps each pixel's nearest depth. The second blends the points at that depth with tent
weights, which for a single view is bilinear interpolation.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Cameras

DEPTH_TOLERANCE = 0.05
"""Points this much further than a pixel's nearest, relatively, are on the same surface."""
BOX_MARGIN = 0.55
"""Half a box, plus a little for curvature and perspective."""
LARGEST_BOX = 128.0


class Splats(NamedTuple):
    position: Float[Tensor, "points 3"]
    footprint: Float[Tensor, "points 2 3"]
    values: Float[Tensor, "points channels"]
    """What is blended."""
    setback: Float[Tensor, "points"]
    """A factor on depth in the z-test alone."""


def rasterise(
    splats: Splats, weight: Float[Tensor, "points"], camera: Cameras, near: float
) -> Float[Tensor, "height width sums"]:
    """Per pixel, the weighted sums of the values, of inverse depth and of 1. All are 0 in a hole."""
    height, width = camera.size
    projected = camera.project(splats.position.T[None])[0].T
    extent = projected.new_tensor([width, height])
    centre, depth = projected[:, :2], projected[:, 2]
    close = (depth > near) & ((centre > -LARGEST_BOX) & (centre < extent + LARGEST_BOX)).all(1)
    centre, depth, weight = centre[close], depth[close], weight[close]
    _, footprint, values, setback = (column[close] for column in splats)

    focal, principal = camera.intrinsics[0].to(depth).chunk(2)
    sides = footprint @ camera.camera_from_world[0, :3, :3].to(depth).T
    on_screen = (focal * sides[..., :2] - (centre - principal)[:, None] * sides[..., 2:]) / depth[:, None, None]
    box = on_screen.abs().sum(1).clamp(max=LARGEST_BOX)
    tested = depth * setback

    point, pixel, _ = _pixels_within(centre, BOX_MARGIN * box, width, height)
    nearest = depth.new_full((height * width,), torch.inf).scatter_reduce(0, pixel, tested[point], "amin")
    nearest = nearest.nan_to_num(posinf=0)

    reach = box.clamp(min=1)
    point, pixel, offset = _pixels_within(centre, reach, width, height)
    tent = (1 - offset.abs() / reach[point]).prod(1)
    share = tent * weight[point] * (tested[point] <= nearest[pixel] * (1 + DEPTH_TOLERANCE))
    terms = torch.cat([values, 1 / depth[:, None], torch.ones_like(depth)[:, None]], 1)
    sums = terms.new_zeros(height * width, terms.shape[1])
    # Unlike index_add_, this adds in a fixed order on a GPU, so a seed gives one video.
    return sums.index_put_((pixel,), terms[point] * share[:, None], accumulate=True).view(height, width, -1)


def _pixels_within(centre: Tensor, radius: Tensor, width: int, height: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every pair of a point and a pixel whose centre lies in its box: point index, pixel index and offset."""
    first = (centre - radius - 0.5).ceil().clamp(min=0).long()
    last = torch.minimum((centre + radius - 0.5).floor().long(), first.new_tensor([width - 1, height - 1]))
    span = (last - first + 1).clamp(min=0)
    counts = span.prod(1)
    point = torch.repeat_interleave(counts)
    rank = torch.arange(len(point), device=point.device) - (counts.cumsum(0) - counts)[point]
    xy = first[point] + torch.stack([rank % span[point, 0], rank // span[point, 0]], 1)
    return point, xy[:, 1] * width + xy[:, 0], xy + 0.5 - centre[point]
