"""Views as witnesses of each other: what others see through or see otherwise has moved, or has the wrong depth."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from msd_geometry.cameras import limited_size
from msd_geometry.images import resize_images
from msd_geometry.sources.completion import wall_pixels
from msd_geometry.views import UNCONFIRMED, Views, complete_depth, scene_depth

Array = NDArray[np.float32]

WITNESS_PIXELS = 60_000
MOST_WITNESSES = 20
SLIP_PIXELS = 1
"""How far a witness looks around the pixel that a point falls on."""
DEPTH_MARGIN = 0.06
FAR_MARGIN = 0.025
"""In inverse scene depths: things further than 40 scene depths, the sky among them, are all as far as each other."""
COLOUR_MARGIN = 0.12
CLIPPED = 0.95
GUESS_WEIGHT = 0.6
"""What a witness's word on depth counts where that depth is itself a guess."""
DOUBTED = 0.25
REFUTED_ERROR = 1.5
"""So large that the point shows only from close to its own view."""
SEEN_THROUGH = 0.4
"""A point is refuted when it has this many witnesses that see through it for each that sees it."""


def cross_check(views: Views) -> Views:
    """Lower the confidence of points that other views dispute, and refute those that they see through."""
    if len(views.cameras) < 2:
        return views
    depth, confidence = (torch.cat(part) for part in zip(*map(complete_depth, views.depth.split(1)), strict=True))
    if views.confidence is not None:
        confidence = confidence.minimum(views.confidence)
    error = torch.zeros_like(depth) if views.depth_error is None else views.depth_error.clone()
    exposure = torch.zeros(len(depth), 3) if views.exposure is None else views.exposure
    small = views.cameras.resized(limited_size(views.cameras.size, WITNESS_PIXELS))
    tables = np.stack([_testimony(*each, small.size) for each in zip(views.images, depth, confidence, strict=True)])
    limits = np.array([1 + DEPTH_MARGIN, COLOUR_MARGIN, FAR_MARGIN / scene_depth(depth[:, ::8, ::8])], np.float32)

    def check(view: int) -> None:
        others = [other for other in range(len(small)) if other != view]
        others = [others[i] for i in np.unique(np.linspace(0, len(others) - 1, MOST_WITNESSES).round().astype(int))]
        transfer = (small[others].camera_from_world @ small.world_from_camera[view]).float().numpy()
        points = (views.cameras[[view]].local_rays(depth.device)[0] * depth[view]).flatten(1).T.contiguous().numpy()
        colours = views.images[view].flatten(1).T.contiguous().numpy()
        lenses = small[others].intrinsics.float().numpy()
        gains = (exposure[others] - exposure[view]).exp().float().numpy()
        votes = _vote(points, colours, gains, transfer, lenses, tables, np.array(others), limits)
        same, recoloured, through = torch.from_numpy(votes).T.unflatten(1, views.cameras.size)
        # A blank wall whose depth was only guessed has not moved: it is misplaced, which its error covers.
        wall = wall_pixels(resize_images(views.images[[view]], small.size)[0].permute(1, 2, 0).contiguous().numpy())
        wall_here = F.interpolate(torch.from_numpy(wall)[None, None].float(), views.cameras.size)[0, 0] > 0
        disputed = (recoloured + through > same + 0.5) & ~(wall_here & (confidence[view] < UNCONFIRMED + 0.1))
        confidence[view][disputed] = confidence[view][disputed].clamp(max=DOUBTED)
        error[view][through > SEEN_THROUGH * same + 0.5] = REFUTED_ERROR

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(check, range(len(small))))
    return replace(views, confidence=confidence, depth_error=error)


def _testimony(image: Tensor, depth: Tensor, confidence: Tensor, size: tuple[int, int]) -> Array:
    """Around each pixel: the lowest and highest depth and colour, and the weight of that depth."""
    nearest = cv2.INTER_NEAREST_EXACT
    depth_here, sure = (cv2.resize(plane.numpy(), size[::-1], interpolation=nearest) for plane in (depth, confidence))
    planes = np.dstack([depth_here, resize_images(image[None], size)[0].permute(1, 2, 0).numpy()])
    around = np.ones((2 * SLIP_PIXELS + 1,) * 2, np.uint8)
    weight = np.where(sure > 0.9, 1, GUESS_WEIGHT * (sure > 0))
    return np.dstack([cv2.erode(planes, around), cv2.dilate(planes, around), weight]).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _vote(
    points: Array,
    colours: Array,
    gains: Array,
    transfer: Array,
    lenses: Array,
    tables: Array,
    others: NDArray[np.intp],
    limits: Array,
) -> Array:
    """For each point, the witnesses that see it, that see another colour there, and that see through it."""
    votes = np.zeros((len(points), 3), np.float32)
    height, width = tables.shape[1:3]
    for witness, other in enumerate(others):
        pose, (fx, fy, cx, cy), table = transfer[witness], lenses[witness], tables[other]
        for point in range(len(points)):
            px, py, pz = points[point, 0], points[point, 1], points[point, 2]
            z = pose[2, 0] * px + pose[2, 1] * py + pose[2, 2] * pz + pose[2, 3]
            if z <= 0 or pz <= 0:
                continue
            u = fx * (pose[0, 0] * px + pose[0, 1] * py + pose[0, 2] * pz + pose[0, 3]) / z + cx
            v = fy * (pose[1, 0] * px + pose[1, 1] * py + pose[1, 2] * pz + pose[1, 3]) / z + cy
            if not (0 <= u < width and 0 <= v < height):
                continue
            row, column = int(v), int(u)
            weight = table[row, column, 8]
            if weight == 0 or table[row, column, 4] == 0 or limits[0] / z + limits[2] < 1 / table[row, column, 4]:
                continue
            stray = np.float32(0)
            for channel in range(3):
                colour, gain = colours[point, channel], gains[witness, channel]
                # A clipped colour may have been any brighter one.
                highest = 1 if colour > CLIPPED else colour * gain
                stray = max(stray, table[row, column, 1 + channel] - highest)
                stray = max(stray, min(colour * gain, CLIPPED) - table[row, column, 5 + channel])
            through = table[row, column, 0] * (1 / z - limits[2]) > limits[0]
            if stray > limits[1]:
                votes[point, 2 if through else 1] += 1
            else:
                votes[point, 2 if through else 0] += weight if through else 1
    return votes
