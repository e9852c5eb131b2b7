"""A world on disk: one versioned safetensors file of its views."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.files.tensors import (
    load_tensors,
    pack_cameras,
    pack_views,
    save_tensors,
    unpack_cameras,
    unpack_views,
)
from msd_geometry.files.text import as_input_error, refuse_newer
from msd_geometry.rigid import rigid_poses
from msd_geometry.world.world import World

SUFFIX = ".safetensors"
FORMAT, FORMAT_VERSION = "msd-world", 1
LARGEST_FILE = 8 * 2**30


@dataclass(frozen=True)
class StoredWorld:
    world: World
    opening: list[int]
    """Which of the seen views opened the video."""
    opening_cameras: Cameras
    """Theirs, in the capture's world. The world's own axes are those of the first."""
    frames: list[int]
    """The capture's frame for each seen view."""
    world_from_original: Tensor | None
    """As in `Capture`."""


def save_world(path: Path, stored: StoredWorld) -> None:
    tensors = pack_views([stored.world.seen], "seen") | pack_views(stored.world.patches, "imagined")
    tensors |= pack_cameras(stored.opening_cameras, "opening")
    tensors |= {"opening.views": torch.tensor(stored.opening), "frames": torch.tensor(stored.frames)}
    if stored.world_from_original is not None:
        tensors["world_from_original"] = stored.world_from_original
    save_tensors(path, tensors, {"format": FORMAT, "format_version": str(FORMAT_VERSION)})


def load_world(path: Path, device: torch.device) -> StoredWorld:
    with as_input_error(path, SafetensorError):
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"larger than the limit of {LARGEST_FILE >> 30} GiB")
        tensors, metadata = load_tensors(path)
        if metadata.get("format") != FORMAT:
            raise ValueError("it is not a world saved by msd")
        refuse_newer(metadata.get("format_version"), FORMAT_VERSION)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some of its numbers are not finite")
        try:
            (seen,), patches = unpack_views(tensors, "seen", device), unpack_views(tensors, "imagined", device)
            opening, frames = tensors["opening.views"].tolist(), tensors["frames"].tolist()
            cameras = unpack_cameras(tensors, "opening", seen.cameras.size)
            if not (len(cameras) == len(seen.cameras[opening]) > 0 and len(frames) == len(seen.cameras)):
                raise ValueError("its counts of views disagree")
        except (KeyError, TypeError, IndexError) as error:
            raise ValueError("some of its tensors are missing or of the wrong shape") from error
        rigid_poses(cameras.world_from_camera, [f"opening camera {index}" for index in opening], path)
        world = World.of(seen).with_patches(patches)
    return StoredWorld(world, opening, cameras, frames, tensors.get("world_from_original"))
