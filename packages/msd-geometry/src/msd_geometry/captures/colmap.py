"""A COLMAP model, text or binary. Its points are never read: they come from every frame, the future's too."""

import os
from pathlib import Path

from msd_geometry.captures.capture import Capture
from msd_geometry.captures.photos import Listed, find_image, open_listed
from msd_geometry.contracts import InputError
from msd_geometry.files.text import natural_order
from msd_geometry.quaternions import quaternion_poses

_MODEL_FOLDERS = ("sparse/0", "sparse", "sparse/1", "sparse/2", "colmap/sparse/0", "0", ".")


def find_model(folder: Path) -> Path | None:
    """The model's list of images."""
    lists = (folder / inner / name for inner in _MODEL_FOLDERS for name in ("images.bin", "images.txt"))
    return next((path for path in lists if path.is_file() and path.with_stem("cameras").is_file()), None)


def open_colmap(name: str, path: Path) -> Capture:
    from msd_geometry.captures.colmap_model import read_images  # pycolmap loads only where used

    images = sorted(read_images(path), key=lambda image: natural_order(image.name))
    if not images:
        raise InputError(f"{path}: it lists no image")
    names = [image.name for image in images]
    rotations = [image.xyzw for image in images]
    poses = quaternion_poses(rotations, [image.translation for image in images], names, path).inverse()
    names = [f"images/{name}".replace("\\", "/") for name in names]
    roots = Path(os.path.abspath(path)).parents[:4]  # noqa: PTH100 - resolving would follow a linked model away
    root = next((root for root in roots if any(find_image(root, name).is_file() for name in names)), None)
    if root is None:
        raise InputError(f"{path}: no `images` folder beside the model holds its images, such as {images[0].name}")
    listed = [
        Listed(find_image(root, relative), image.lens, pose)
        for image, relative, pose in zip(images, names, poses, strict=True)
    ]
    return open_listed(name, path, listed)
