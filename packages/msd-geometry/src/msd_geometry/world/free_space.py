"""Space that cameras saw to be empty, and keeping imagined points out of it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.images import sample_images

GRID = (128, 128)
MARGIN = 0.08
"""A point this much nearer than a surface, relatively, still lies on it."""
FAR = 40.0
"""In scene depths. Whatever is further is as far as the sky."""
RETREATS = (1, 1.1, 1.25, 1.5, 2, 3, 5, 12, 1e3)
PATH_CLEARANCE = 0.1
"""In scene depths."""


@dataclass(frozen=True)
class FreeSpace:
    cameras: Cameras
    reach: Float[Tensor, "views rows columns"]
    """The furthest depth that each cell saw; 0 where it saw nothing."""

    @classmethod
    def seen_by(cls, cameras: Cameras, depth: Float[Tensor, "views height width"]) -> "FreeSpace":
        return cls(cameras.resized(GRID), F.adaptive_max_pool2d(depth, GRID))

    def __add__(self, other: "FreeSpace") -> "FreeSpace":
        return FreeSpace(self.cameras + other.cameras, torch.cat([self.reach, other.reach]))

    def holds(self, points: Float[Tensor, "3 points"], unit: float) -> Bool[Tensor, "points"]:
        inside = torch.zeros(points.shape[1], dtype=torch.bool, device=points.device)
        for view, reach in enumerate(self.reach):
            projected = self.cameras[[view]].project(points[None, :, None])
            seen = sample_images(reach[None, None], projected[:, :2], "nearest")[0, 0, 0].clamp(max=FAR * unit)
            inside |= self.cameras.in_view(projected)[0, 0] & (projected[0, 2, 0] < (1 - MARGIN) * seen)
        return inside


def retreat(
    camera: Cameras,
    depth: Float[Tensor, "1 height width"],
    free: FreeSpace,
    path: Float[Tensor, "places 3"],
    unit: float,
    clearance: float = PATH_CLEARANCE,
) -> Float[Tensor, "1 height width"]:
    """Move each point back along its ray until it is out of free space and clear of the path; 0 if it never is."""
    rays = camera.rays(depth.device)[0].flatten(1)
    centre = camera.centres.to(depth).T
    flat = depth.flatten()
    result = torch.zeros_like(depth.flatten())
    pending = flat.nonzero()[:, 0]
    for factor in RETREATS:
        tried = (factor * flat[pending]).clamp(max=1e3 * unit)
        points = centre + rays[:, pending] * tried
        barred = free.holds(points, unit) | (torch.cdist(points.T, path.to(points)).amin(1) < clearance * unit)
        result[pending[~barred]] = tried[~barred]
        if not len(pending := pending[barred]):
            break
    return result.view_as(depth)
