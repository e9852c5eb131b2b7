"""Which runs of the memory's points a camera may see. Neighbours in a picture are mostly neighbours in space."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float64
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from msd_geometry.cameras import Cameras


@dataclass(frozen=True)
class Boxes:
    """The box around each run of points."""

    lows: Float64[Tensor, "runs 3"]
    highs: Float64[Tensor, "runs 3"]

    @classmethod
    def around(cls, position: Tensor, run: int) -> "Boxes":
        lows, highs = torch.from_numpy(_extremes(position.float().contiguous().numpy(), run)).double()
        return cls(lows, highs)

    def in_view(self, camera: Cameras, margin: float) -> Bool[Tensor, "runs"]:
        """False only where the whole box is behind the camera, or over `margin` pixels past one edge of its picture."""
        fx, fy, cx, cy = camera.intrinsics[0].tolist()
        height, width = camera.size
        inward = [[fx, 0, cx + margin], [-fx, 0, width - cx + margin], [0, fy, cy + margin]]
        inward += [[0, -fy, height - cy + margin], [0, 0, 1]]
        planes = torch.tensor(inward, dtype=torch.float64) @ camera.camera_from_world[0, :3].double()
        normals = planes[:, :3].T
        offsets = planes[:, 3]
        return (self.lows @ normals.clamp(max=0) + self.highs @ normals.clamp(min=0) + offsets >= 0).all(1)


@njit(cache=True, nogil=True)
def _extremes(position: NDArray[np.float32], run: int) -> NDArray[np.float32]:
    extremes = np.empty((2, -(-len(position) // run), 3), np.float32)
    for index in range(extremes.shape[1]):
        points = position[index * run : (index + 1) * run]
        (left, top, near), (right, bottom, far) = points[0], points[0]
        for point in range(len(points)):
            x, y, z = points[point, 0], points[point, 1], points[point, 2]
            left, top, near = min(left, x), min(top, y), min(near, z)
            right, bottom, far = max(right, x), max(bottom, y), max(far, z)
        extremes[0, index], extremes[1, index] = (left, top, near), (right, bottom, far)
    return extremes
