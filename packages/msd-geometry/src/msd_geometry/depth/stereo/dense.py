"""Depth for every pixel of posed views, with a confidence and an error from how well the views agree."""

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.depth.completion import Mask, Plane, blank_pixels, sky_pixels, spread_depth
from msd_geometry.depth.stereo.sweep import describe, sweep_planes
from msd_geometry.features.matching import Array
from msd_geometry.images import sample_images
from msd_geometry.threads import in_threads
from msd_geometry.views import UNCONFIRMED

PLANES = 96
NEIGHBOUR_DEGREES = (4, 4, 1.5, 8, 8, 12)
"""The parallax sought of each neighbour. Little suits near things and thin ones; much gives precision."""
AGREEMENT_PIXELS, AGREEMENT_DEPTH = 1.5, 0.06
FARTHEST = 200.0
"""In typical depths."""
OUTDOORS = 3.0
"""A view may have a white sky if a twentieth of its features are this many typical depths away."""
MATCH_PIXELS = 0.5
CONFIRMED_ERRORS = (0.01, 0.06)
BLANK_ERROR, GUESS_ERROR = 0.05, 0.15
"""A misplaced blank pixel does less harm than a misplaced textured one."""


def dense_depth(
    cameras: Cameras, images: Float[Tensor, "views 3 height width"], sparse: list[Array]
) -> Float[Tensor, "views 3 height width"]:
    """Inverse depth, confidence and relative error. `sparse` holds the inverse depths of each view's features."""
    pixels = images.permute(0, 2, 3, 1).contiguous().numpy()
    pictures = in_threads(describe, list(pixels))
    typical = [float(np.median(each)) for each in sparse]
    neighbours = [_neighbours(cameras, view, 1 / typical[view]) for view in range(len(cameras))]

    def sweep(view: int) -> Plane:
        far, near = np.quantile(sparse[view], [0.02, 0.97]) * [0.5, 2.0]
        planes = np.linspace(max(far, typical[view] / FARTHEST) ** 0.5, near**0.5, PLANES) ** 2
        group = [view, *neighbours[view]]
        if len(group) == 1:
            return np.full(cameras.size, typical[view], np.float32)
        return sweep_planes([pictures[each] for each in group], cameras[group], planes)

    def complete(view: int) -> Plane:
        fused, agreed, error = _agree(cameras, inverse, view, neighbours[view], typical[view])
        blank = blank_pixels(pixels[view])
        sky = sky_pixels(pixels[view], blank, bool(np.quantile(sparse[view], 0.05) * OUTDOORS < typical[view]))
        known = (cv2.morphologyEx(agreed.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0) & ~sky
        if known.any():
            fused = np.where(sky, np.quantile(fused[known], 0.01) / 2, spread_depth(fused, known, pixels[view]))
        confidence = np.where(known & (cv2.erode(blank.astype(np.uint8), np.ones((9, 9))) == 0), 1, UNCONFIRMED)
        error = np.where(known, error, np.where(blank | sky, BLANK_ERROR, GUESS_ERROR))
        return np.array([fused.clip(typical[view] / FARTHEST), confidence, error], np.float32)

    inverse = torch.from_numpy(np.stack(in_threads(sweep, range(len(cameras)), bar=("depth", "view"))))
    return torch.from_numpy(np.stack(in_threads(complete, range(len(cameras)))))


def _neighbours(cameras: Cameras, view: int, depth: float) -> list[int]:
    """The views that see most of this one's scene with a useful parallax, each adding a place or a part of its own."""
    grid = cameras[[view]].resized((8, 8)).unproject(torch.full((1, 8, 8), depth)).flatten(2)
    sees = cameras.in_view(cameras.project(grid))
    apart = torch.cdist(cameras.centres, cameras.centres).float()
    degrees = (apart[view] / depth).rad2deg().clamp(min=1e-9)
    worth = sees * (degrees > 0.02)[:, None].float()
    chosen: list[int] = []
    for wanted in NEIGHBOUR_DEGREES:
        fitting = worth.sum(1) / (1 + (degrees / wanted).log().square() / 0.3)
        if fitting.max() > 0:
            chosen.append(best := int(fitting.argmax()))
            worth *= (apart[best] / (0.5 * apart[view, best])).clamp(0.1, 1)[:, None] * torch.where(sees[best], 0.6, 1)
            worth[best] = 0
    return chosen


def _agree(
    cameras: Cameras, inverse: Tensor, view: int, others: list[int], typical: float
) -> tuple[Plane, Mask, Plane]:
    """The view's inverse depth averaged with that of the neighbours which agree; where enough do; and its error."""
    if not others:
        return inverse[view].numpy().copy(), np.zeros(cameras.size, bool), np.ones(cameras.size, np.float32)
    here = cameras[[view]]
    there = cameras[others]
    points = here.unproject(1 / inverse[[view]])
    projected = there.project(points)
    their_depth = 1 / sample_images(inverse[others, None], projected[:, :2], "nearest")
    centres = there.centres.float()[..., None, None]
    back = here.project(centres + (points - centres) * their_depth / projected[:, 2:].clamp(min=1e-9))
    drift = (back[:, :2] - here.project(points)[:, :2]).square().sum(1)
    gap = (1 / back[:, 2] - inverse[view]).abs() / inverse[view].clamp(min=0.3 * typical)
    agrees = there.in_view(projected) & (drift < AGREEMENT_PIXELS**2) & (gap < AGREEMENT_DEPTH)
    votes = agrees.sum(0)
    fused = (inverse[view] + torch.where(agrees, 1 / back[:, 2], 0).sum(0)) / (1 + votes)
    at_infinity = there.project(centres + 1e4 * (points - here.centres.float()[..., None, None]))
    parallax = ((projected - at_infinity)[:, :2].square().sum(1) * agrees).amax(0).sqrt()
    scatter = torch.where(agrees, gap, 0).square().sum(0) / votes.clamp(min=1)
    error = (CONFIRMED_ERRORS[0] ** 2 + scatter + (MATCH_PIXELS / parallax) ** 2).sqrt().clamp(*CONFIRMED_ERRORS)
    return fused.numpy(), (votes >= (2 if len(others) > 2 else 1)).numpy(), np.asarray(cv2.medianBlur(error.numpy(), 5))
