"""Poses from quaternions, and between given ones. These need SciPy, which `rigid` does not."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation, Slerp

from msd_geometry.contracts import InputError
from msd_geometry.rigid import ROTATION_TOLERANCE, Poses, make_poses, rigid_poses


def quaternion_poses(xyzw: ArrayLike, translations: ArrayLike, labels: Sequence[str], place: object) -> Poses:
    for label, length in zip(labels, np.linalg.norm(np.asarray(xyzw), axis=1), strict=True):
        if not abs(length - 1) < ROTATION_TOLERANCE:
            raise InputError(f"{place}: the quaternion of {label} has length {length:.3g}, not 1")
    return rigid_poses(make_poses(Rotation.from_quat(np.asarray(xyzw)).as_matrix(), translations), labels, place)


def interpolate_poses(poses: Poses, times: ArrayLike, wanted: ArrayLike) -> Poses:
    """Poses at the `wanted` times, held at the ends. `times` must increase."""
    known = np.asarray(times, float)
    at = np.asarray(wanted, float).clip(known[0], known[-1])
    if len(poses) == 1:
        return poses.repeat(len(at), 1, 1)
    rotations = Slerp(known, Rotation.from_matrix(poses[:, :3, :3].numpy()))(at).as_matrix()
    return make_poses(rotations, np.stack([np.interp(at, known, axis) for axis in poses[:, :3, 3].T.numpy()], 1))
