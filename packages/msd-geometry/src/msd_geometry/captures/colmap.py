"""A COLMAP model, text or binary. Its points are never read: they come from every frame, the future's too."""

import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msd_geometry.captures.capture import Capture
from msd_geometry.captures.lens import Lens
from msd_geometry.captures.photos import Listed, find_image, open_listed
from msd_geometry.contracts import InputError
from msd_geometry.files import blaming, natural_order, read_rows, read_text
from msd_geometry.poses import quaternion_poses

LARGEST_IMAGE_LIST = 2**30
_MODEL_FOLDERS = ("sparse/0", "sparse", "sparse/1", "sparse/2", "colmap/sparse/0", "0", ".")
_CAMERA_MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    5: ("OPENCV_FISHEYE", "fx fy cx cy k1 k2 k3 k4"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    8: ("SIMPLE_RADIAL_FISHEYE", "f cx cy k1"),
    9: ("RADIAL_FISHEYE", "f cx cy k1 k2"),
}
_PARAMETERS = {name: parameters.split() for name, parameters in _CAMERA_MODELS.values()}


class _Image(NamedTuple):
    name: str
    camera: int
    camera_from_world: Sequence[float]
    """qw, qx, qy, qz, tx, ty, tz."""


def find_model(folder: Path) -> Path | None:
    """The model's list of images."""
    lists = (folder / inner / name for inner in _MODEL_FOLDERS for name in ("images.bin", "images.txt"))
    return next((path for path in lists if path.is_file() and path.with_stem("cameras").is_file()), None)


def open_colmap(name: str, path: Path) -> Capture:
    binary = path.suffix == ".bin"
    cameras_path = path.with_stem("cameras")
    with blaming(cameras_path):
        lenses = dict(_binary_cameras(cameras_path) if binary else _text_cameras(cameras_path))
    with blaming(path):
        images = sorted(_binary_images(path) if binary else _text_images(path), key=lambda one: natural_order(one.name))
        if not images:
            raise ValueError("it lists no image")
    numbers = np.array([image.camera_from_world for image in images])
    names = [image.name for image in images]
    poses = quaternion_poses(numbers[:, [1, 2, 3, 0]], numbers[:, 4:], names, path).inverse()
    names = [f"images/{name}".replace("\\", "/") for name in names]
    roots = Path(os.path.abspath(path)).parents[:4]  # noqa: PTH100 - resolving would follow a linked model away
    root = next((root for root in roots if any(find_image(root, name).is_file() for name in names)), None)
    if root is None:
        raise InputError(f"{path}: no `images` folder beside the model holds its images, such as {images[0].name}")
    listed = []
    for image, relative, pose in zip(images, names, poses, strict=True):
        if image.camera not in lenses:
            raise InputError(f"{cameras_path}: it lacks camera {image.camera}, which {image.name} uses")
        listed.append(Listed(find_image(root, relative), lenses[image.camera], pose))
    return open_listed(name, path, listed)


def _lens(model: str, width: int, height: int, values: Sequence[float]) -> Lens:
    if model not in _PARAMETERS:
        raise ValueError(f"camera model {model} is not supported; use one of {', '.join(_PARAMETERS)}")
    if len(values) != len(_PARAMETERS[model]):
        raise ValueError(f"a {model} camera has {len(_PARAMETERS[model])} parameters, not {len(values)}")
    named = dict(zip(_PARAMETERS[model], values, strict=True))
    focal = named.get("fx", values[0]), named.get("fy", values[0])
    radial = tuple(value for key, value in named.items() if key.startswith("k"))
    tangential = named.get("p1", 0), named.get("p2", 0)
    return Lens((height, width), *focal, named["cx"], named["cy"], radial, tangential, "FISHEYE" in model)


def _text_cameras(path: Path) -> Iterator[tuple[int, Lens]]:
    for number, words in read_rows(path):
        with blaming(f"{path}, line {number}"):
            camera, model, width, height, *values = words
            yield int(camera), _lens(model, int(width), int(height), [float(value) for value in values])


def _text_images(path: Path) -> Iterator[_Image]:
    for number, line in enumerate(read_text(path, LARGEST_IMAGE_LIST).splitlines(), 1):
        words = line.strip().split(maxsplit=9)
        # Each image's line is followed by one of its points, which may be blank or stripped out, and ends in a number.
        if words and not words[0].startswith("#") and not line.rsplit(maxsplit=1)[-1].lstrip("-").isdecimal():
            with blaming(f"{path}, line {number}"):
                if len(words) < 10:
                    raise ValueError("expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
                yield _Image(words[9], int(words[8]), [float(word) for word in words[1:8]])


class _Binary:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._offset = 0

    def take(self, length: int) -> slice:
        self._offset += length
        if length < 0 or self._offset > len(self._content):
            raise ValueError("the file is truncated, or is not a COLMAP model")
        return slice(self._offset - length, self._offset)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._content[self.take(struct.calcsize(f"<{layout}"))])

    def name(self) -> str:
        end = self._content.find(b"\0", self._offset)
        return os.fsdecode(self._content[self.take(end + 1 - self._offset)][:-1])


def _binary_cameras(path: Path) -> Iterator[tuple[int, Lens]]:
    file = _Binary(path)
    for _ in range(*file.unpack("Q")):
        camera, number, width, height = file.unpack("IiQQ")
        model, parameters = _CAMERA_MODELS.get(number, (f"number {number}", ""))
        yield camera, _lens(model, width, height, file.unpack(f"{len(parameters.split())}d"))


def _binary_images(path: Path) -> Iterator[_Image]:
    file = _Binary(path)
    for _ in range(*file.unpack("Q")):
        _, *pose, camera = file.unpack("I7dI")
        yield _Image(file.name(), camera, pose)
        file.take(24 * file.unpack("Q")[0])
