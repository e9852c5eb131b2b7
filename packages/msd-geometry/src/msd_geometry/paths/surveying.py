"""What a camera move must know of its scene: where it starts, which way is up, how big things are, what to avoid."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float64
from scipy.spatial import KDTree
from torch import Tensor

from msd_geometry.cameras import Cameras, limited_size
from msd_geometry.rigid import Poses
from msd_geometry.views import Views, scene_depth

SURFACE_PIXELS = 96 * 128
CLEARANCE = 0.2
"""In scene depths: how near a path may come to a surface, unless it starts nearer."""
SOLID = 0.3
"""Points of less confidence have moved, or are misplaced."""
FEWEST_NORMALS = 30
STRAYS = 12
"""This many points are not yet a surface."""
USUAL_PITCH, PITCH_SPREAD, ROLL_SPREAD = 20, 45, 15
"""In degrees: how people hold cameras."""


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
    size = limited_size(views.cameras.size, SURFACE_PIXELS)
    depth = F.interpolate(views.depth[:, None], size, mode="nearest-exact")[:, 0]
    cameras = views.cameras.resized(size)
    confidence = torch.ones_like(depth)
    if views.confidence is not None:
        confidence = F.interpolate(views.confidence[:, None], size, mode="nearest-exact")[:, 0].float()
    if (depth * (confidence > SOLID)).any():
        depth = depth * (confidence > SOLID)
    points = cameras.unproject(depth)
    apart = (cameras.world_from_camera - opening.world_from_camera[-1]).square().sum((1, 2))
    last = depth[int(torch.where(depth.flatten(1).any(1), apart, torch.inf).argmin())]
    unit = scene_depth(last)
    middle = last[size[0] // 3 : -size[0] // 3, size[1] // 3 : -size[1] // 3]
    subject = min(float(middle[middle > 0].quantile(0.25)), 2 * unit) if middle.any() else unit
    up = _up(
        opening.world_from_camera[-1, :3, :3], cameras, _flat_normals(points, (depth > 0) & (confidence > 0.8)), unit
    )
    return SceneSurvey(opening, unit, subject, up, points.transpose(0, 1)[:, depth > 0].T.double())


def _flat_normals(points: Tensor, known: Tensor) -> Float[Tensor, "normals 3"]:
    """Of a few thousand patches that are flat."""
    grid = F.avg_pool2d(torch.where(known[:, None], points, torch.nan), 3)
    normals = F.normalize(torch.linalg.cross(grid.diff(dim=2)[..., :-1], grid.diff(dim=3)[..., :-1, :], dim=1), dim=1)
    flat = (normals[..., 1:, 1:] * normals[..., :-1, :-1]).sum(1) > np.cos(np.radians(8))
    chosen = normals[..., 1:, 1:].movedim(1, -1)[flat]
    return chosen[:: len(chosen) // 3000 + 1]


def _up(
    axes: Float64[Tensor, "3 3"], cameras: Cameras, normals: Float[Tensor, "normals 3"], unit: float
) -> Float64[Tensor, "3"]:
    """The direction that floors and ceilings face and walls do not, and about which the cameras are held level.

    A file's own axes are no guide, since structure from motion leaves them arbitrary.
    """
    pitch, roll = torch.cartesian_prod(torch.arange(-70, 90.0), torch.arange(-40, 41.0)).T
    down, aside = pitch.deg2rad(), roll.deg2rad()
    ups = torch.stack([aside.sin(), -aside.cos() * down.cos(), -aside.cos() * down.sin()], 1) @ axes.T.float()
    tilts = (ups @ cameras.world_from_camera[:, :3, 0].T.float()).clamp(-1, 1).asin().rad2deg()
    score = -0.15 * ((pitch - USUAL_PITCH) / PITCH_SPREAD).square() - 0.1 * (
        1 + (tilts / ROLL_SPREAD).square()
    ).log().mean(1)
    score -= 0.3 * tilts.std(1, correction=0).div(ROLL_SPREAD).clamp(max=1)
    # People walk further than they climb.
    travel = (cameras.centres - cameras.centres.mean(0)).float() / unit
    score -= 0.3 * (ups @ travel.T).square().mean(1) / (travel.square().sum(1).mean() + 0.01)
    if len(normals) > FEWEST_NORMALS:
        for part, candidates in zip(score.split(1000), ups.split(1000), strict=True):
            cosine = candidates @ normals.T
            part += ((cosine.abs() - 1) / 0.01).exp_().mean(1) + (cosine.square_() / -0.01).exp_().mean(1)
    return F.normalize(ups[score.argmax()].double(), dim=0)
