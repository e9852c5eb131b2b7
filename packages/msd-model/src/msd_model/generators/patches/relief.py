"""From a montage to a patch of the world, with depth plain enough to be seen from elsewhere."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Float64
from torch import Tensor

from msd_geometry import Views, World, retreat
from msd_geometry.images import blur_images
from msd_geometry.render import IMAGINED_CONFIDENCE
from msd_model.generators.patches.montage import FURTHEST, Montage
from msd_model.generators.patches.placements import Projector
from msd_model.generators.patches.planes import snap_to_planes

CREASE_BLUR = 2.0
"""In pairs of cells. Inverse depth is linear across a plane, so a blur rounds only the creases."""
UNPAINTED_WEIGHT = 0.05
BERTH = 0.6
"""The share of the observed cameras' own clearance that the path is given."""


def make_patch(
    montage: Montage, projector: Projector, world: World, path: Float64[Tensor, "places 3"], random: torch.Generator
) -> Views:
    camera = projector.camera
    size = _halved(montage.painted)
    inverse, painted = F.adaptive_avg_pool2d(torch.stack([montage.inverse_depth, montage.painted]), size)
    inverse = _out_of_the_way(inverse.clamp(min=FURTHEST), projector, world, path)
    inverse = _rounded(snap_to_planes(inverse, painted + UNPAINTED_WEIGHT, projector.level_rays(size), random))
    depth = world.unit / F.interpolate(inverse[None, None], camera.size, mode="bilinear")[0].clamp(min=FURTHEST)
    # The edge is feathered on the inside, where there is paint.
    inside = blur_images(F.pad(montage.painted[None, None].float(), (1, 1, 1, 1)), 1.0)[..., 1:-1, 1:-1]
    opacity = F.interpolate(2.2 * inside - 1.1, camera.size, mode="bilinear")[0].clamp(0, 1)
    return Views(camera, montage.colour[None], depth, IMAGINED_CONFIDENCE * opacity).halved()


def _halved(plane: Tensor) -> tuple[int, int]:
    return max(2, plane.shape[0] // 2), max(2, plane.shape[1] // 2)


def _rounded(inverse: Float[Tensor, "rows columns"]) -> Float[Tensor, "rows columns"]:
    """Slopes go on past the border, where a repeated edge would bend the floor."""
    reach = min(round(2.5 * CREASE_BLUR), min(inverse.shape) - 1)
    edge, mirrored = (F.pad(inverse[None, None], (reach,) * 4, mode=mode) for mode in ("replicate", "reflect"))
    return blur_images(2 * edge - mirrored, CREASE_BLUR, reach)[0, 0, reach:-reach, reach:-reach]


def _out_of_the_way(inverse: Tensor, projector: Projector, world: World, path: Tensor) -> Float[Tensor, "rows columns"]:
    """Out of the space that was seen to be empty, and off the path: smoothly, since point by point it would shred."""
    size = _halved(inverse)
    depth = world.unit / F.adaptive_avg_pool2d(inverse[None], size)
    camera = projector.camera.resized(size)
    clearance = BERTH * projector.sources.clearance
    placed = retreat(camera, depth.to(world.free.reach), world.free, path, world.unit, clearance).to(depth)
    factor = blur_images(torch.where(placed > 0, depth / placed, 1)[None], 1.0)
    return inverse * F.interpolate(factor, inverse.shape, mode="bilinear")[0, 0]
