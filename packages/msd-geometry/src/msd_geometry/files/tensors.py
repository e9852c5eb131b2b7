"""Tensors, cameras and views in safetensors files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.files.text import replacing
from msd_geometry.views import Views

_PLANES = ("images", "depth", "confidence", "depth_error", "exposure")


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes a file that only its owner can read
        try:
            save_file({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from error
        partial.chmod(usual_mode)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def pack_views(groups: Sequence[Views], prefix: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for index, views in enumerate(groups):
        planes = {f"{prefix}.{index}.{name}": getattr(views, name) for name in _PLANES}
        tensors |= pack_cameras(views.cameras, f"{prefix}.{index}")
        tensors |= {name: plane for name, plane in planes.items() if plane is not None}
    return tensors


def unpack_views(tensors: Mapping[str, Tensor], prefix: str, device: torch.device) -> list[Views]:
    groups = []
    for index in range(len({name.split(".")[1] for name in tensors if name.startswith(f"{prefix}.")})):
        images, depth = (tensors[f"{prefix}.{index}.{name}"] for name in _PLANES[:2])
        cameras = unpack_cameras(tensors, f"{prefix}.{index}", (depth.shape[1], depth.shape[2]))
        optional = (tensors.get(f"{prefix}.{index}.{name}") for name in _PLANES[2:])
        groups.append(Views(cameras, images, depth.float(), *optional).to(device))
    return groups


def pack_cameras(cameras: Cameras, prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}.world_from_camera": cameras.world_from_camera, f"{prefix}.intrinsics": cameras.intrinsics}


def unpack_cameras(tensors: Mapping[str, Tensor], prefix: str, size: tuple[int, int]) -> Cameras:
    return Cameras(tensors[f"{prefix}.world_from_camera"], tensors[f"{prefix}.intrinsics"], size)
