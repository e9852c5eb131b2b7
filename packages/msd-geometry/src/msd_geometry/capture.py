"""Captures: posed frames on disk, read only when asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from msd_geometry.cameras import Cameras, Size
from msd_geometry.contracts import InputError
from msd_geometry.images import resize_images, sample_images
from msd_geometry.transforms_json import frame_cameras, read_frames, same_shape
from msd_geometry.views import Views

DEPTH_UNITS_PER_METRE = 1000
LARGEST_IMAGE = 64_000_000


class Capture(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def cameras(self) -> Cameras:
        """Of every frame, in filming order."""

    def images(self, frames: Sequence[int], size: Size) -> Float[Tensor, "views 3 height width"]:
        """Free of lens distortion, for `cameras.resized(size)`."""

    def views(self, frames: Sequence[int], size: Size) -> Views: ...


class NerfstudioCapture:
    """A `transforms.json`, or the folder that holds one, whose frames have 16-bit depth in millimetres."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        self._path = path / "transforms.json" if path.is_dir() else path
        self._frames = read_frames(self._path)
        self.name = str(path)
        with _opened(self._file(0, "file_path")) as first:
            self.cameras = frame_cameras(self._path, self._frames, (first.height, first.width))

    def images(self, frames: Sequence[int], size: Size) -> Float[Tensor, "views 3 height width"]:
        return torch.cat([self._image(frame, size) for frame in frames])

    def views(self, frames: Sequence[int], size: Size) -> Views:
        depth = torch.cat([self._depth(frame, size) for frame in frames])
        if not depth.any():
            raise InputError(f"{self._file(frames[0], 'depth_file_path')}: every depth of the observed frames is 0")
        return Views(self.cameras[frames].resized(size), self.images(frames, size), depth)

    def _image(self, frame: int, size: Size) -> Tensor:
        with _opened(self._file(frame, "file_path"), self.cameras.size) as image:
            # Pillow clips 16-bit gray to white instead of scaling it.
            levels = 65535 if image.mode == "I;16" else 255
            pixels = np.atleast_3d(np.array(image if levels > 255 else image.convert("RGB"), np.float32))
        colour = (torch.from_numpy(pixels) / levels).permute(2, 0, 1).expand(1, 3, -1, -1)
        return self._undistort(resize_images(colour, size), frame, "bicubic").clamp(0, 1)

    def _depth(self, frame: int, size: Size) -> Tensor:
        with _opened(self._file(frame, "depth_file_path"), self.cameras.size) as image:
            if not image.mode.startswith("I"):
                raise ValueError(f"depth must be a 16-bit gray image of millimetres, not mode {image.mode}")
            depth = torch.from_numpy(np.array(image, np.float32)).clamp(min=0) / DEPTH_UNITS_PER_METRE
        # Interpolating across a silhouette would put points in mid-air.
        return self._undistort(F.interpolate(depth[None, None], size, mode="nearest-exact"), frame, "nearest")[0]

    def _file(self, frame: int, key: str) -> Path:
        name: str | None = getattr(self._frames[frame], key)
        if not name:
            raise InputError(f"{self._path}: frame {frame} has no {key}; a capture needs posed images with depth")
        return self._path.parent / name

    def _undistort(self, image: Tensor, frame: int, mode: str) -> Tensor:
        lens = self._frames[frame]
        if not any((lens.k1, lens.k2, lens.k3, lens.p1, lens.p2)):
            return image
        camera = self.cameras[[frame]].resized((image.shape[2], image.shape[3]))
        x, y, _ = camera.local_rays(image.device)[0]
        radius2 = x * x + y * y
        radial = 1 + radius2 * (lens.k1 + radius2 * (lens.k2 + radius2 * lens.k3))
        bent_x = x * radial + 2 * lens.p1 * x * y + lens.p2 * (radius2 + 2 * x * x)
        bent_y = y * radial + 2 * lens.p2 * x * y + lens.p1 * (radius2 + 2 * y * y)
        fx, fy, cx, cy = camera.intrinsics[0].tolist()
        return sample_images(image, torch.stack([fx * bent_x + cx, fy * bent_y + cy])[None], mode)


@contextmanager
def _opened(path: Path, shape: Size | None = None) -> Iterator[Image.Image]:
    """Any failure to open or decode the image becomes an error that names it."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > LARGEST_IMAGE:
                raise ValueError(f"larger than the limit of {LARGEST_IMAGE // 10**6} megapixels")
            if shape is not None and not same_shape((image.height, image.width), shape):
                raise ValueError(
                    f"{image.width}x{image.height} is not the shape of the first image, {shape[1]}x{shape[0]}"
                )
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
