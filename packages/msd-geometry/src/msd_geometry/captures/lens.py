"""A lens as files state it: pixel intrinsics for some image size, with OpenCV's distortion."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Cameras, Size, intrinsic_matrix

FOCAL_RANGE = (0.05, 100)
"""In image widths. Outside it, the focal length is surely not in pixels."""


@dataclass(frozen=True)
class Lens:
    size: tuple[float, float]
    fx: float
    fy: float
    cx: float
    cy: float
    radial: tuple[float, ...] = ()
    """k1 to k6, or k1 to k4 of a fisheye."""
    tangential: tuple[float, float] = (0, 0)
    fisheye: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.size, *self.intrinsics, *self.radial, *self.tangential))):
            raise ValueError("every number of a lens must be finite")
        width = self.size[1]
        if not all(FOCAL_RANGE[0] * width < focal < FOCAL_RANGE[1] * width for focal in (self.fx, self.fy)):
            raise ValueError(f"focal lengths {self.fx:g} and {self.fy:g} cannot be pixels of an image {width:g} wide")
        if not (min(self.size) > 0 and abs(self.cx / width - 0.5) < 2 and abs(self.cy / self.size[0] - 0.5) < 2):
            raise ValueError(f"the principal point {self.cx:g}, {self.cy:g} is far outside the image")

    @classmethod
    def centred(cls, size: tuple[float, float], focal: float) -> "Lens":
        return cls(size, focal, focal, size[1] / 2, size[0] / 2)

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.radial) or any(self.tangential)

    def resized(self, size: Size) -> "Lens":
        down, across = size[0] / self.size[0], size[1] / self.size[1]
        return replace(self, size=size, fx=self.fx * across, fy=self.fy * down, cx=self.cx * across, cy=self.cy * down)

    def turned(self) -> "Lens":
        """For the picture turned a quarter clockwise."""
        size = (self.size[1], self.size[0])
        p1, p2 = self.tangential
        return Lens(size, self.fy, self.fx, self.size[0] - self.cy, self.cx, self.radial, (p2, -p1), self.fisheye)

    def pinhole(self, size: Size) -> Cameras:
        """A camera at the origin that fills `size` from this lens's picture, cropped about the centre."""
        own = max(1, round(self.size[0])), max(1, round(self.size[1]))
        camera = _camera(self.resized(own), own, _zoom_that_fills(self) if self.distorts else 1)
        return camera.resized(size) if same_shape(own, size) else camera.fitted(size)

    def source_pixels(self, pinhole: Cameras) -> Float[Tensor, "1 2 height width"]:
        """Where each pixel of a pinhole camera in the same place falls in this lens's picture."""
        bent = intrinsic_matrix(self.intrinsics)
        straight = intrinsic_matrix(pinhole.intrinsics[0].tolist())
        # OpenCV counts pixels from their centres.
        straight[:2, 2] -= 0.5
        radial = (*self.radial, *[0.0] * 6)[:6]
        coefficients = np.array(radial[:4] if self.fisheye else (*radial[:2], *self.tangential, *radial[2:]), float)
        make_map = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
        planes = make_map(bent, coefficients, np.eye(3), straight, pinhole.size[::-1], cv2.CV_32FC1)
        return torch.from_numpy(np.stack(planes))[None].nan_to_num(-1)


def _camera(lens: Lens, size: Size, zoom: float) -> Cameras:
    intrinsics = torch.tensor([[zoom * lens.fx, zoom * lens.fy, lens.cx, lens.cy]], dtype=torch.float64)
    return Cameras(torch.eye(4, dtype=torch.float64)[None], intrinsics, size)


@lru_cache(256)
def _zoom_that_fills(lens: Lens) -> float:
    """Undistortion can pull the picture's edge inside the frame. This much longer a focal length crops that away."""
    grid = (200, 200)
    small = lens.resized(grid)
    for zoom in 1.004 ** np.arange(100):
        pixels = small.source_pixels(_camera(small, grid, zoom))
        if pixels.min() > 0.3 and pixels.max() < grid[0] - 0.3:
            break
    return float(zoom)


def same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether two sizes differ only by scale and rounding."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < 0.02
