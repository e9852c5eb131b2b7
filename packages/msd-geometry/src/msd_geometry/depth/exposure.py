"""Measuring each view's exposure and white balance, so that views can be compared and blended without seams."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from msd_geometry.cameras import limited_size
from msd_geometry.images import resize_images, sample_images
from msd_geometry.views import Views

PIXELS = 4000
FEWEST_SHARED = 100


def measure_exposure(views: Views) -> Views:
    """From the colours of the surfaces that pairs of views share."""
    count = len(views.cameras)
    size = limited_size(views.cameras.size, PIXELS)
    cameras = views.cameras.resized(size)
    images = resize_images(views.images, size)
    depth = F.interpolate(views.depth[:, None], size, mode="nearest-exact")
    planes = torch.cat([images, depth * ((images.amin(1, True) > 0.03) & (images.amax(1, True) < 0.97))], 1)
    weights = torch.zeros(count, count)
    ratios = torch.zeros(count, count, 3)
    for view, points in enumerate(cameras.unproject(planes[:, 3])):
        projected = cameras.project(points[None])
        colour, their_depth = sample_images(planes, projected[:, :2], "nearest").split([3, 1], 1)
        shared = cameras.in_view(projected) & (planes[view, 3] > 0)
        shared &= (their_depth[:, 0] / projected[:, 2] - 1).abs() < 0.1
        each = torch.where(shared[:, None], colour / images[view], torch.nan).flatten(2)
        ratios[view] = each.nanmedian(2).values.log().nan_to_num()
        weights[view] = (shared.sum((1, 2)) - FEWEST_SHARED).clamp(min=0) / PIXELS
    # Least squares on exposure[j] - exposure[i] = ratio[i, j], with a slight pull to 0 for views that overlap none.
    links = (weights + weights.T).double()
    pulls = (weights[..., None] * ratios).double()
    return replace(
        views, exposure=torch.linalg.solve((links.sum(1) + 1e-3).diag() - links, pulls.sum(0) - pulls.sum(1))
    )
