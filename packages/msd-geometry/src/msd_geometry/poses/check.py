"""Catching poses that disagree with their images, and naming the convention that would make them agree."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from msd_geometry.cameras import Cameras
from msd_geometry.contracts import InputError
from msd_geometry.depth.completion import Mask
from msd_geometry.features.epipolar import fit_matches
from msd_geometry.features.matching import Array
from msd_geometry.features.observation import Observation
from msd_geometry.rigid import FLIP_Y_AND_Z, Poses, make_poses

FEWEST_MATCHES = 60
HARMLESS = 0.001
"""In image diagonals: an error that needs no explaining."""
UNUSABLE = 0.012
CONVINCING = 0.4
"""A cause is named if it cuts the error to this share."""
_UPSIDE_DOWN = torch.tensor([-1, -1, 1, 1])

_AXES = "the camera's y and z axes are flipped (OpenCV's axes for OpenGL's, or the reverse)"
_INVERTED = "the poses are inverted (camera-from-world for world-from-camera, or the reverse)"
_CAUSES: list[tuple[str, Callable[[Poses], Poses]]] = [
    (_AXES, lambda poses: poses * FLIP_Y_AND_Z),
    (_INVERTED, torch.inverse),
    # Which of these two undoes an inversion depends on the file's axes.
    (_INVERTED, lambda poses: torch.inverse(poses) * FLIP_Y_AND_Z),
    ("the rotations are transposed", lambda poses: make_poses(poses[:, :3, :3].mT, poses[:, :3, 3])),
    ("the translations have the wrong sign", lambda poses: make_poses(poses[:, :3, :3], -poses[:, :3, 3])),
    ("the images are upside down for their poses", lambda poses: poses * _UPSIDE_DOWN),
    ("the poses are in the reverse order of the images", lambda poses: poses.flip(0)),
]


def check_poses(observation: Observation, with_depth: bool) -> None:
    """Reproject feature matches through the capture's cameras, and its depth if that is to be used."""
    if not observation.matches.pairs or len(matches := observation.matches.flat) < FEWEST_MATCHES:
        return
    cameras = observation.cameras(observation.feature_size)
    name = observation.capture.name
    diagonal = float(np.hypot(*cameras.size))
    pixels = float(np.hypot(*observation.capture.size)) / diagonal

    def error(trial: Cameras, inverse_depth: Array | None = None, counted: Mask | slice = slice(None)) -> float:
        return float(np.median(fit_matches(trial, matches, inverse_depth).error[counted]))

    def refuse(what: str, given: float, cause: str) -> None:
        raise InputError(f"{name}: its {what} by {given * pixels:.1f} px when features are reprojected. {cause}")

    given = error(cameras)
    if given > HARMLESS * diagonal:
        poses = cameras.world_from_camera
        errors = [error(replace(cameras, world_from_camera=undo(poses))) for _, undo in _CAUSES]
        # Some motions fit several causes equally; the commoner comes first.
        best, cause = next(
            (each, cause) for each, (cause, _) in zip(errors, _CAUSES, strict=True) if each <= 1.2 * min(errors)
        )
        if best < min(CONVINCING * given, UNUSABLE * diagonal):
            refuse("poses miss its images", given, f"Most likely {cause}; undoing that leaves {best * pixels:.1f} px")
        if given > UNUSABLE * diagonal:
            refuse("poses miss its images", given, "Check their order and the focal length, or give the images alone")
    _refuse_a_stray_pose(observation, cameras, pixels)
    if with_depth:
        column, row = matches.first_pixel.astype(int).T
        depth = observation.capture.depth(observation.frames, cameras.size).numpy()
        depth = depth[matches.first, row.clip(0, cameras.size[0] - 1), column.clip(0, cameras.size[1] - 1)]
        inverse = 1 / np.where(depth > 0, depth, np.inf).astype(float)
        fit = fit_matches(cameras, matches)
        telling = (depth > 0) & (fit.sensitivity * np.maximum(inverse, fit.inverse_depth) > 2)
        if telling.sum() >= FEWEST_MATCHES:
            factor = float(np.median(fit.inverse_depth[telling] / inverse[telling]))
            given = error(cameras, inverse, telling)
            scaled = error(cameras, factor * inverse, telling)
            # The distance between two neighbouring cameras can be off by much, and that of many cannot.
            slack = 1.3 if len(cameras) >= 6 else 4
            if given > 3 * HARMLESS * diagonal and scaled < CONVINCING * given and not 1 / slack < factor < slack:
                cause = f"Most likely they are in different units: the depth is {factor:.3g} times what the poses imply"
                refuse("depth misses its poses", given, f"{cause}. Rescale one, or use --geometry stereo")


def _refuse_a_stray_pose(observation: Observation, cameras: Cameras, pixels: float) -> None:
    """One that fits none of the several views it matches."""
    matches = observation.matches.flat
    error = fit_matches(cameras, matches).error
    for view, frame in enumerate(observation.frames):
        own = matches.first == view
        misses = [float(np.median(error[own & (matches.second == other)])) for other in np.unique(matches.second[own])]
        if len(misses) > 1 and own.sum() >= FEWEST_MATCHES and min(misses) > 3 * UNUSABLE * np.hypot(*cameras.size):
            raise InputError(
                f"{observation.capture.frames[frame].name}: its pose misses the other images by "
                f"{min(misses) * pixels:.0f} px when features are reprojected; correct it, or remove the frame"
            )
