"""The `transforms.json` of nerfstudio, instant-ngp and DL3DV: world-from-camera matrices with OpenGL axes."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from msd_geometry.cameras import Cameras
from msd_geometry.captures.capture import Capture
from msd_geometry.captures.lens import Lens
from msd_geometry.captures.photos import Listed, find_image, open_listed, read_header
from msd_geometry.contracts import InputError
from msd_geometry.files.text import as_input_error, natural_order, read_text
from msd_geometry.rigid import FLIP_Y_AND_Z, Poses, rigid_poses

Angle = Annotated[float, Field(gt=0, lt=math.pi)]
Matrix = Annotated[list[tuple[float, float, float, float]], Field(min_length=3, max_length=4)]
_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV_FISHEYE")


class _LensKeys(BaseModel):
    """These keys may stand at the top of the file or in a frame, which wins."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_model: str = "OPENCV"
    is_fisheye: bool = False
    w: PositiveFloat | None = None
    h: PositiveFloat | None = None
    fl_x: PositiveFloat | None = None
    fl_y: PositiveFloat | None = None
    camera_angle_x: Angle | None = None
    camera_angle_y: Angle | None = None
    cx: float | None = None
    cy: float | None = None
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0
    distortion_params: tuple[float, float, float, float, float, float] | None = None
    """k1, k2, k3, k4, p1, p2."""

    def lens(self, size: tuple[float, float]) -> Lens:
        """`size` stands in where the file states none."""
        if self.camera_model not in _MODELS:
            raise ValueError(f"camera_model {self.camera_model} is not supported; use one of {', '.join(_MODELS)}")
        height, width = self.h or size[0], self.w or size[1]
        fx = self.fl_x or (self.camera_angle_x and width / 2 / math.tan(self.camera_angle_x / 2))
        fy = self.fl_y or (self.camera_angle_y and height / 2 / math.tan(self.camera_angle_y / 2)) or fx
        if not (fx and fy):
            raise ValueError("it has no focal length (fl_x or camera_angle_x)")
        cx, cy = width / 2 if self.cx is None else self.cx, height / 2 if self.cy is None else self.cy
        *radial, p1, p2 = self.distortion_params or (self.k1, self.k2, self.k3, self.k4, self.p1, self.p2)
        fisheye = self.is_fisheye or self.camera_model == "OPENCV_FISHEYE"
        if radial[3] and not fisheye:
            raise ValueError("k4 is supported only for a fisheye")
        return Lens((height, width), fx, fy, cx, cy, tuple(radial), (p1, p2), fisheye)


class Entry(_LensKeys):
    transform_matrix: Matrix
    file_path: str | None = None
    depth_file_path: str | None = Field(default=None, validation_alias=AliasChoices("depth_file_path", "depth_path"))
    mask_path: str | None = None

    @field_validator("file_path", "depth_file_path", "mask_path")
    @classmethod
    def _forward_slashes(cls, path: str | None) -> str | None:
        return path and path.replace("\\", "/")


class TransformsFile(_LensKeys):
    frames: list[Entry] = Field(min_length=1)
    integer_depth_scale: PositiveFloat = 1e-3
    applied_transform: Matrix | None = None

    def entries(self) -> list[Entry]:
        """Each frame with its whole lens. Tools list frames in any order, so a numbered series is sorted by number."""
        shared = self.model_dump(include=set(_LensKeys.model_fields))
        entries = [entry.model_copy(update=shared | entry.model_dump(exclude_unset=True)) for entry in self.frames]
        if len({re.sub(r"\d+", "0", Path(entry.file_path or "").stem.casefold()) for entry in entries}) == 1:
            entries.sort(key=lambda entry: natural_order(entry.file_path or ""))
        return entries


def square_matrices(matrices: Sequence[Matrix]) -> Poses:
    return torch.tensor([[*matrix, (0, 0, 0, 1)][:4] for matrix in matrices], dtype=torch.float64)


def entry_poses(path: Path, entries: Sequence[Entry]) -> Poses:
    labels = [entry.file_path or f"frame {index}" for index, entry in enumerate(entries)]
    return rigid_poses(square_matrices([entry.transform_matrix for entry in entries]), labels, path) * FLIP_Y_AND_Z


def open_transforms(name: str, path: Path) -> Capture:
    with as_input_error(path):
        content = TransformsFile.model_validate(json.loads(read_text(path)))
    entries = content.entries()
    listed = []
    for index, (entry, pose) in enumerate(zip(entries, entry_poses(path, entries), strict=True)):
        if not entry.file_path:
            raise InputError(f"{path}: frame {index} has no file_path")
        with as_input_error(f"{path}: {entry.file_path}"):
            image = find_image(path.parent, entry.file_path)
            depth, mask = (
                find_image(path.parent, file) if file else None for file in (entry.depth_file_path, entry.mask_path)
            )
            lens = entry.lens(_implied_size(entry, image))
        listed.append(Listed(image, lens, pose, depth, content.integer_depth_scale, mask))
    applied = None if content.applied_transform is None else square_matrices([content.applied_transform])[0]
    return replace(open_listed(name, path, listed), world_from_original=applied)


def _implied_size(entry: Entry, image: Path) -> tuple[float, float]:
    """The size that the lens refers to, for a file that states none."""
    if entry.w and entry.h:
        return entry.h, entry.w
    reduced = re.fullmatch(r".+_([248])", image.parent.name) if image.parent.name not in str(entry.file_path) else None
    height, width = read_header(image).stored_size if image.is_file() else (1000, 1000)
    factor = int(reduced[1]) if reduced else 1
    return factor * height, factor * width


def cameras_to_json(cameras: Cameras, file_paths: Sequence[str]) -> str:
    lenses = [dict(zip(("fl_x", "fl_y", "cx", "cy"), row, strict=True)) for row in cameras.intrinsics.tolist()]
    one_lens = all(lens == lenses[0] for lens in lenses)
    matrices = (cameras.world_from_camera * FLIP_Y_AND_Z).tolist()
    frames = [
        {"file_path": name, "transform_matrix": matrix} | ({} if one_lens else lens)
        for name, matrix, lens in zip(file_paths, matrices, lenses, strict=True)
    ]
    header = {"camera_model": "OPENCV", "h": cameras.size[0], "w": cameras.size[1]}
    return json.dumps(header | (lenses[0] if one_lens else {}) | {"frames": frames}, indent=1)
