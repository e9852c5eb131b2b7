"""Masks of what was seen that owe nothing to the splat, so that scores can be compared on them."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.images import sample_images
from msd_geometry.views import Views


def measured_points(views: Views) -> Float[Tensor, "3 points"]:
    return views.cameras.unproject(views.depth).transpose(0, 1)[:, views.depth > 0]


def plain_coverage(points: Float[Tensor, "3 points"], cameras: Cameras) -> Bool[Tensor, "views height width"]:
    """What a plain z-buffer covers, at one pixel a point."""
    height, width = cameras.size
    # A one-pixel frame catches everything that lands outside.
    covered = torch.zeros(len(cameras), height + 2, width + 2, dtype=torch.bool, device=points.device)
    for view in range(len(cameras)):
        for part in points.split(2**17, 1):
            x, y, z = cameras[[view]].project(part[None])[0]
            pixel = (y + 1).clamp_(0, height + 1).long() * (width + 2) + (x + 1).clamp_(0, width + 1).long()
            covered[view].view(-1).index_fill_(0, pixel * (z > 0), True)
    return covered[:, 1:-1, 1:-1]


def true_visibility(observed: Views, targets: Views, tolerance: float = 0.03) -> Bool[Tensor, "views height width"]:
    """The target pixels whose surface some observed view saw. Both need exact depth."""
    inverse_depth = 1 / observed.depth[:, None]
    visible = []
    # The sky has a direction but no true depth.
    too_far_to_tell = 1e-3 * inverse_depth.max()
    for points in targets.cameras.unproject(targets.depth):
        projected = observed.cameras.project(points[None])
        z = projected[:, 2]
        gap = (sample_images(inverse_depth, projected[:, :2])[:, 0] - 1 / z).abs()
        visible.append(((gap < tolerance / z + too_far_to_tell) & observed.cameras.in_view(projected)).any(0))
    return torch.stack(visible)
