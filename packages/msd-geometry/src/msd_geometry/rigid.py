"""Rigid poses: checking them, and aligning one set to another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float64
from numpy.typing import ArrayLike
from torch import Tensor

from msd_geometry.contracts import InputError

Poses = Float64[Tensor, "views 4 4"]

ROTATION_TOLERANCE = 0.02
FLIP_Y_AND_Z = torch.tensor([1, -1, -1, 1], dtype=torch.float64)
"""Multiplying a world-from-camera matrix by this swaps between OpenGL's camera axes and OpenCV's."""


def make_poses(rotations: ArrayLike | Tensor, translations: ArrayLike | Tensor) -> Poses:
    moves = torch.tensor(np.asarray(translations), dtype=torch.float64)
    poses = torch.eye(4, dtype=torch.float64).repeat(len(moves), 1, 1)
    poses[:, :3, :3] = torch.tensor(np.asarray(rotations))
    poses[:, :3, 3] = moves
    return poses


def nearest_rotation(matrices: Float64[Tensor, "*batch 3 3"]) -> Float64[Tensor, "*batch 3 3"]:
    left, _, right = torch.linalg.svd(matrices)
    left[..., 2] *= (left @ right).det().sign()[..., None]
    rotations: Tensor = left @ right
    return rotations


def rigid_poses(matrices: Poses, labels: Sequence[str], place: object) -> Poses:
    """The matrices with their rounding removed. Any that is not a rotation and a move is refused by its label."""
    rotations = nearest_rotation(matrices[:, :3, :3].nan_to_num(0, 0, 0))
    rigid = (matrices[:, :3, :3] - rotations).abs().amax((1, 2)) < ROTATION_TOLERANCE
    rigid &= (matrices[:, 3] - matrices.new_tensor([0, 0, 0, 1])).abs().amax(1) < 1e-4
    rigid &= matrices.abs().amax((1, 2)) < 1e9
    if faulty := [labels[index] for index in (~rigid).nonzero()[:, 0]]:
        listed = ", ".join(faulty[:5]) + (f" and {len(faulty) - 5} more" if len(faulty) > 5 else "")
        raise InputError(f"{place}: the matrix of {listed} is not a rotation and a move")
    return make_poses(rotations, matrices[:, :3, 3])


@dataclass(frozen=True)
class Similarity:
    """x -> scale · rotation · x + translation."""

    scale: float
    rotation: Float64[Tensor, "3 3"]
    translation: Float64[Tensor, "3"]

    def __call__(self, world_from_camera: Poses) -> Poses:
        centres = self.scale * world_from_camera[:, :3, 3] @ self.rotation.T + self.translation
        return make_poses(self.rotation @ world_from_camera[:, :3, :3], centres)


def umeyama(source: Poses, target: Poses, scale: float | None = None) -> Similarity:
    """The least-squares similarity that takes `source` cameras to `target` cameras (Umeyama, 1991).

    The cameras' axes join their centres as correspondences, since the centres of a forward walk lie on a line and leave
    the roll about it free. Cameras that stand on one spot leave the scale free too, so a caller may give it.
    """
    centres = [poses[:, :3, 3] for poses in (source, target)]
    start, end = (points - points.mean(0) for points in centres)
    covariance = (target[:, :3, :3] @ source[:, :3, :3].mT).sum(0)
    if scale is None:
        covariance = covariance + len(source) * end.T @ start / (start.norm() * end.norm())
    rotation = nearest_rotation(covariance)
    if scale is None:
        scale = float((end * (start @ rotation.T)).sum() / start.square().sum())
    return Similarity(scale, rotation, centres[1].mean(0) - scale * rotation @ centres[0].mean(0))
