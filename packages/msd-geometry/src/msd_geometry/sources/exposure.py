"""Levelling the exposure and white balance of views, so that one surface has one colour in the memory."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from msd_geometry.cameras import limited_size
from msd_geometry.images import resize_images, sample_images
from msd_geometry.views import Views

PIXELS = 4000
FEWEST_SHARED = 100
LARGEST_GAIN = 2.0


def level_exposure(views: Views, reference: int) -> Views:
    """Give each view the gains that best match it, through the views it overlaps, to the reference view."""
    count, size = len(views.cameras), limited_size(views.cameras.size, PIXELS)
    cameras, images = views.cameras.resized(size), resize_images(views.images, size)
    depth = F.interpolate(views.depth[:, None], size, mode="nearest-exact")
    planes = torch.cat([images, depth * ((images.amin(1, True) > 0.03) & (images.amax(1, True) < 0.97))], 1)
    weights, ratios = torch.zeros(count, count), torch.zeros(count, count, 3)
    for view, points in enumerate(cameras.unproject(planes[:, 3])):
        projected = cameras.project(points[None])
        colour, their_depth = sample_images(planes, projected[:, :2], "nearest").split([3, 1], 1)
        shared = cameras.in_view(projected) & (planes[view, 3] > 0)
        shared &= (their_depth[:, 0] / projected[:, 2] - 1).abs() < 0.1
        each = torch.where(shared[:, None], colour / images[view], torch.nan).flatten(2)
        ratios[view] = each.nanmedian(2).values.log().nan_to_num()
        weights[view] = (shared.sum((1, 2)) - FEWEST_SHARED).clamp(min=0) / PIXELS
    # Least squares on gain[i] - gain[j] = ratio[i, j]. A view that overlaps none keeps its own exposure.
    links, pulls = weights + weights.T, weights[..., None] * ratios
    anchors = torch.full((count,), 1e-4)
    anchors[reference] = 1e4
    gains = torch.linalg.solve((links.sum(1) + anchors).double().diag() - links, (pulls.sum(1) - pulls.sum(0)).double())
    gains = gains.float().exp().clamp(1 / LARGEST_GAIN, LARGEST_GAIN)
    return replace(views, images=(views.images * gains[..., None, None]).clamp_(0, 1))
