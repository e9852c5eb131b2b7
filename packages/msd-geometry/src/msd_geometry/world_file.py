"""A world on disk: one versioned safetensors file of its views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.files import blaming, replacing
from msd_geometry.poses import rigid_poses
from msd_geometry.views import Views
from msd_geometry.world import World

SUFFIX = ".safetensors"
FORMAT, FORMAT_VERSION = "msd-world", 1
LARGEST_FILE = 8 * 2**30
_PLANES = ("images", "depth", "confidence", "depth_error", "exposure")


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
    tensors |= _pack_cameras(stored.opening_cameras, "opening")
    tensors |= {"opening.views": torch.tensor(stored.opening), "frames": torch.tensor(stored.frames)}
    if stored.world_from_original is not None:
        tensors["world_from_original"] = stored.world_from_original
    save_tensors(path, tensors, {"format": FORMAT, "format_version": str(FORMAT_VERSION)})


def load_world(path: Path, device: torch.device) -> StoredWorld:
    with blaming(path, SafetensorError):
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"larger than the limit of {LARGEST_FILE >> 30} GiB")
        tensors, metadata = load_tensors(path)
        if metadata.get("format") != FORMAT:
            raise ValueError("it is not a world saved by msd")
        if int(metadata.get("format_version", 0)) > FORMAT_VERSION:
            raise ValueError(
                f"format version {metadata['format_version']} is newer than this release reads: upgrade msd"
            )
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some of its numbers are not finite")
        try:
            (seen,), patches = unpack_views(tensors, "seen", device), unpack_views(tensors, "imagined", device)
            opening, frames = tensors["opening.views"].tolist(), tensors["frames"].tolist()
            cameras = _unpack_cameras(tensors, "opening", seen.cameras.size)
            if not (len(cameras) == len(seen.cameras[opening]) > 0 and len(frames) == len(seen.cameras)):
                raise ValueError("its counts of views disagree")
        except (KeyError, TypeError, IndexError) as error:
            raise ValueError("some of its tensors are missing or of the wrong shape") from error
        rigid_poses(cameras.world_from_camera, [f"opening camera {index}" for index in opening], path)
        world = World.of(seen).with_patches(patches)
    return StoredWorld(world, opening, cameras, frames, tensors.get("world_from_original"))


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    with replacing(path) as partial:
        try:
            save_file({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from error


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def pack_views(groups: Sequence[Views], prefix: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for index, views in enumerate(groups):
        planes = {f"{prefix}.{index}.{name}": getattr(views, name) for name in _PLANES}
        tensors |= _pack_cameras(views.cameras, f"{prefix}.{index}")
        tensors |= {name: plane for name, plane in planes.items() if plane is not None}
    return tensors


def unpack_views(tensors: Mapping[str, Tensor], prefix: str, device: torch.device) -> list[Views]:
    groups = []
    for index in range(len({name.split(".")[1] for name in tensors if name.startswith(f"{prefix}.")})):
        images, depth = (tensors[f"{prefix}.{index}.{name}"] for name in _PLANES[:2])
        cameras = _unpack_cameras(tensors, f"{prefix}.{index}", (depth.shape[1], depth.shape[2]))
        optional = (tensors.get(f"{prefix}.{index}.{name}") for name in _PLANES[2:])
        groups.append(Views(cameras, images, depth.float(), *optional).to(device))
    return groups


def _pack_cameras(cameras: Cameras, prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}.world_from_camera": cameras.world_from_camera, f"{prefix}.intrinsics": cameras.intrinsics}


def _unpack_cameras(tensors: Mapping[str, Tensor], prefix: str, size: tuple[int, int]) -> Cameras:
    return Cameras(tensors[f"{prefix}.world_from_camera"], tensors[f"{prefix}.intrinsics"], size)
