"""nerfstudio's `transforms.json`: world-from-camera matrices with OpenGL axes, converted here and nowhere else."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, field_validator
from torch import Tensor

from msd_geometry.cameras import Cameras, Size
from msd_geometry.contracts import InputError, first_problem

LARGEST_FILE = 64 * 2**20
ROTATION_TOLERANCE = 0.02
FOCAL_RANGE = (0.05, 100)
"""In image widths. Outside it, the focal length is surely not in pixels."""
Entry = Annotated[float, Field(gt=-1e9, lt=1e9)]
_FLIP_Y_AND_Z = torch.tensor([1, -1, -1, 1], dtype=torch.float64)


class Lens(BaseModel):
    """These keys may stand at the top of the file or in a frame, which wins."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_model: str = "OPENCV"
    w: PositiveFloat | None = None
    h: PositiveFloat | None = None
    fl_x: PositiveFloat | None = None
    fl_y: PositiveFloat | None = None
    cx: Entry | None = None
    cy: Entry | None = None
    camera_angle_x: float | None = None
    """Read only so that a file which states its lens this way is not taken to have none."""
    k1: float = 0
    k2: float = 0
    k3: float = 0
    p1: float = 0
    p2: float = 0


class Frame(Lens):
    transform_matrix: list[tuple[Entry, Entry, Entry, Entry]] = Field(min_length=3, max_length=4)
    file_path: str | None = None
    depth_file_path: str | None = None

    @field_validator("file_path", "depth_file_path")
    @classmethod
    def _forward_slashes(cls, path: str | None) -> str | None:
        return path and path.replace("\\", "/")


class _File(Lens):
    frames: list[Frame] = Field(min_length=1)


def read_frames(path: Path) -> list[Frame]:
    """Each frame with its whole lens. Tools list frames in any order, so a numbered series is sorted by number."""
    try:
        if path.suffix.lower() != ".json":
            raise ValueError("it is not a .json file")
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"larger than the limit of {LARGEST_FILE >> 20} MiB")
        content = _File.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a transforms.json: {error}") from error
    shared = content.model_dump(exclude={"frames"})
    frames = [frame.model_copy(update=shared | frame.model_dump(exclude_unset=True)) for frame in content.frames]
    for frame in frames:
        if frame.camera_model not in ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE"):
            raise InputError(f"{path}: camera_model {frame.camera_model} is not supported; use OPENCV or PINHOLE")
    if len({re.sub(r"\d+", "0", frame.file_path or "") for frame in frames}) == 1:
        frames.sort(key=lambda frame: [int(number) for number in re.findall(r"\d{1,30}", frame.file_path or "")])
    return frames


def frame_cameras(path: Path, frames: Sequence[Frame], size: Size) -> Cameras:
    """Cameras for images of `size`, which may be a scaled copy of the size that the file states."""
    intrinsics = []
    for index, frame in enumerate(frames):
        if frame.fl_x is None:
            raise InputError(f"{path}: {_label(frame, index)} has no focal length (fl_x)")
        height, width = frame.h or size[0], frame.w or size[1]
        if not same_shape((height, width), size):
            raise InputError(
                f"{path}: {_label(frame, index)} is stated as {width:g}x{height:g}, "
                f"which is not the shape of the {size[1]}x{size[0]} images"
            )
        fx, fy = frame.fl_x, frame.fl_y or frame.fl_x
        if not all(FOCAL_RANGE[0] < focal / width < FOCAL_RANGE[1] for focal in (fx, fy)):
            raise InputError(f"{path}: focal lengths {fx:g} and {fy:g} cannot be pixels of an image {width:g} wide")
        cx, cy = width / 2 if frame.cx is None else frame.cx, height / 2 if frame.cy is None else frame.cy
        across, down = size[1] / width, size[0] / height
        intrinsics.append([fx * across, fy * down, cx * across, cy * down])
    return Cameras(_poses(path, frames), torch.tensor(intrinsics, dtype=torch.float64), size)


def same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether two sizes differ only by scale and rounding."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < 0.02


def _poses(path: Path, frames: Sequence[Frame]) -> Tensor:
    poses = torch.tensor([[*frame.transform_matrix, (0, 0, 0, 1)][:4] for frame in frames], dtype=torch.float64)
    left, scales, right = torch.linalg.svd(poses[:, :3, :3])
    rotations = left @ right
    rigid = ((scales - 1).abs().amax(1) < ROTATION_TOLERANCE) & (rotations.det() > 0)
    rigid &= (poses[:, 3] - poses.new_tensor([0, 0, 0, 1])).abs().amax(1) < 1e-4
    if not rigid.all():
        index = int((~rigid).nonzero()[0])
        raise InputError(f"{path}: the transform_matrix of {_label(frames[index], index)} is not a rotation and a move")
    poses[:, :3, :3] = rotations
    return poses * _FLIP_Y_AND_Z


def _label(frame: Frame, index: int) -> str:
    return frame.file_path or f"frame {index}"


def read_camera_path(path: Path, lens: Cameras) -> Cameras:
    """A path at the size of `lens`. A file that gives only poses is filmed with that camera's intrinsics."""
    frames = read_frames(path)
    if not any(frame.fl_x or frame.fl_y or frame.camera_angle_x for frame in frames):
        return Cameras(_poses(path, frames), lens.intrinsics[:1].expand(len(frames), -1), lens.size)
    if not all(frame.w and frame.h for frame in frames):
        raise InputError(f"{path}: a focal length needs the image size (w and h) that it refers to")
    stated = max(1, round(frames[0].h or 0)), max(1, round(frames[0].w or 0))
    return frame_cameras(path, frames, stated).fitted(lens.size)


def cameras_to_json(cameras: Cameras, file_paths: Sequence[str]) -> str:
    lenses = [dict(zip(("fl_x", "fl_y", "cx", "cy"), row, strict=True)) for row in cameras.intrinsics.tolist()]
    one_lens = all(lens == lenses[0] for lens in lenses)
    matrices = (cameras.world_from_camera * _FLIP_Y_AND_Z).tolist()
    frames = [
        {"file_path": name, "transform_matrix": matrix} | ({} if one_lens else lens)
        for name, matrix, lens in zip(file_paths, matrices, lenses, strict=True)
    ]
    header = {"camera_model": "OPENCV", "h": cameras.size[0], "w": cameras.size[1]}
    return json.dumps(header | (lenses[0] if one_lens else {}) | {"frames": frames}, indent=1)
