"""What a camera move must know of its scene: where it starts, which way is up, how big things are, what to avoid."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float64
from scipy.spatial import KDTree
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.rigid import Poses
from msd_geometry.upright import solid_depth, up_direction
from msd_geometry.views import Views, scene_depth

CLEARANCE = 0.2
"""In scene depths: how near a path may come to a surface, unless it starts nearer."""
STRAYS = 12
"""This many points are not yet a surface."""


@dataclass(frozen=True)
class SceneSurvey:
    opening: Cameras
    """The observed cameras. A move starts from the last."""
    depth: float
    """Of the scene in that last view: the unit of length of every move."""
    subject_depth: float
    """Of the nearer things in the middle of it."""
    up: Float64[Tensor, "3"]
    surfaces: Float64[Tensor, "points 3"]

    @property
    def level_axes(self) -> Float64[Tensor, "3 3"]:
        """Columns right, down and forward: the last camera's axes with its pitch and roll taken out."""
        forward = F.normalize(torch.linalg.cross(self.up, self.opening.world_from_camera[-1, :3, 0]), dim=0)
        return torch.stack([torch.linalg.cross(forward, self.up), -self.up, forward], 1)

    def moved(self, opening: Cameras) -> "SceneSurvey":
        """The same stage in the world where its opening cameras are these."""
        change = opening.world_from_camera[0] @ self.opening.camera_from_world[0]
        surfaces = self.surfaces @ change[:3, :3].T + change[:3, 3]
        return SceneSurvey(opening, self.depth, self.subject_depth, change[:3, :3] @ self.up, surfaces)


class ClearanceTest:
    def __init__(self, stage: SceneSurvey) -> None:
        self._tree = KDTree(stage.surfaces.numpy())
        self._start = stage.opening.centres[-1:]
        self._needed = min(CLEARANCE * stage.depth, 0.6 * self._distance(self._start))

    def __call__(self, poses: Poses) -> bool:
        """Whether a path from the last observed camera stays clear, between its frames too."""
        corners = torch.cat([self._start, poses[:, :3, 3]]).T[None]
        along = F.interpolate(corners, 8 * len(poses) + 64, mode="linear", align_corners=True)[0].T
        return self._distance(along) >= self._needed

    def _distance(self, places: Tensor) -> float:
        return float(np.min(self._tree.query(places.numpy(), [min(STRAYS, self._tree.n)])[0]))


def survey(views: Views, opening: Cameras) -> SceneSurvey:
    """`opening` must be in the world of `views`."""
    cameras, depth, confidence = solid_depth(views)
    size = cameras.size
    points = cameras.unproject(depth)
    apart = (cameras.world_from_camera - opening.world_from_camera[-1]).square().sum((1, 2))
    last = depth[int(torch.where(depth.flatten(1).any(1), apart, torch.inf).argmin())]
    unit = scene_depth(last)
    middle = last[size[0] // 3 : -size[0] // 3, size[1] // 3 : -size[1] // 3]
    subject = min(float(middle[middle > 0].quantile(0.25)), 2 * unit) if middle.any() else unit
    up = up_direction(cameras, depth, confidence, opening.world_from_camera[-1, :3, :3], unit)
    return SceneSurvey(opening, unit, subject, up, points.transpose(0, 1)[:, depth > 0].T.double())
