"""Z-buffered rasterisation of footprints, in torch for any device. `raster_cpu` is its fast twin.

A footprint becomes the box that bounds it on the screen; the boxes of one surface tile without gaps at any
magnification. The first pass finds each pixel's nearest point, with doubtful ones set back. The second blends the
points at its depth with tent weights, which for a single view is bilinear interpolation.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.memory import Memory

NEAR_PLANE = 0.02
"""In scene depths."""
DEPTH_TOLERANCE = 0.05
"""Points this close in depth to a pixel's winner, relatively, are on the same surface."""
BOX_MARGIN = 0.55
"""Half a box, plus a little for curvature and perspective."""
LARGEST_BOX = 128.0
DOUBT_SETBACK = 0.15
"""A point of no confidence is z-tested this much further away, so that a guess does not hide a measurement."""
LARGEST_SLIP = 0.03
"""In radians. A point that its depth's error could misplace by more shows nothing, and only hides what is behind."""
APPROACH_SLIP = 0.3
"""What a relative error in magnification counts as, in radians."""
ERROR_SETBACK = 2.5
"""For each radian of slip, a point is z-tested this share of the way to infinity, in inverse depth."""
FURTHEST_SETBACK = 1e-3
SOLID_ERROR = 0.1
"""Past this error, a point that shows nothing hides nothing either."""
CLIPPING = 0.75
"""From here to white, a colour takes less and less of its gain: a clipped one would turn gray or tinted."""
SUMS = 9


class Preference(NamedTuple):
    """How one camera ranks the memory's source views."""

    weight: Float[Tensor, "views"]
    """In the blend."""
    setback: Float[Tensor, "views"]
    """In the z-test, as a multiple of each point's depth error."""
    gain: Float[Tensor, "views 3"]
    """On colour."""


def rasterise(memory: Memory, preference: Preference, camera: Cameras) -> Float[Tensor, "height width 9"]:
    """Per pixel, the weighted sums of colour, confidence, source centre, inverse depth and 1. All are 0 in a hole."""
    height, width = camera.size
    projected = camera.project(memory.position.T[None])[0].T
    extent, near = projected.new_tensor([width, height]), NEAR_PLANE * memory.scene_depth
    close = (projected[:, 2] > near) & (
        (projected[:, :2] > -LARGEST_BOX) & (projected[:, :2] < extent + LARGEST_BOX)
    ).all(1)
    centre, depth = projected[close, :2], projected[close, 2]
    confidence, error, source = memory.confidence[close], memory.depth_error[close], memory.source[close]
    origin = memory.cameras.centres.to(depth)[source]
    doubt = (memory.position[close] - origin) * error[:, None]

    focal, principal = camera.intrinsics[0].to(depth).chunk(2)
    sides = torch.cat([memory.footprint[close], doubt[:, None]], 1) @ camera.camera_from_world[0, :3, :3].to(depth).T
    sides = sides / depth[:, None, None]
    on_screen = focal * sides[..., :2] - (centre - principal)[:, None] * sides[..., 2:]
    box = on_screen[:, :2].abs().sum(1).clamp(max=LARGEST_BOX)
    slip = (on_screen[:, 2] / focal).square().sum(1) + (APPROACH_SLIP * (sides[:, 2, 2] - error)).square()
    weight = preference.weight.to(depth)[source] * confidence**4 * (slip < LARGEST_SLIP**2)
    setback = ERROR_SETBACK * slip.sqrt() + preference.setback.to(depth)[source] * error
    tested = depth * (1 + DOUBT_SETBACK * (1 - confidence)) / (1 - setback).clamp(min=FURTHEST_SETBACK)
    tested[(slip >= LARGEST_SLIP**2) & (error > SOLID_ERROR)] = torch.inf
    too_coarse = (box / focal).amax(1) > memory.coarsest
    tested[too_coarse], weight[too_coarse] = torch.inf, 0

    point, pixel, _ = _pixels_within(centre, BOX_MARGIN * box, width, height)
    nearest = depth.new_full((height * width,), torch.inf).scatter_reduce(0, pixel, tested[point], "amin")
    wins = (tested[point] == nearest[pixel]) & nearest[pixel].isfinite()
    surface = torch.zeros_like(nearest).scatter_reduce(0, pixel[wins], depth[point[wins]], "amax")

    reach = box.clamp(min=1)
    point, pixel, offset = _pixels_within(centre, reach, width, height)
    tent = (1 - offset.abs() / reach[point]).prod(1)
    share = tent * weight[point] * ((depth[point] - surface[pixel]).abs() < DEPTH_TOLERANCE * surface[pixel])
    colour = memory.colour[close]
    clipped = ((colour.amax(1, keepdim=True) - CLIPPING) / (1 - CLIPPING)).clamp(0, 1)
    colour = colour * (1 + (preference.gain.to(depth)[source] - 1) * (1 - clipped))
    terms = torch.column_stack([colour, confidence, origin, 1 / depth, torch.ones_like(depth)])
    sums = terms.new_zeros(height * width, SUMS)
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
