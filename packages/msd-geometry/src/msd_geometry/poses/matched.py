"""Cameras from feature matches: by pycolmap, or by rotations alone for a pan."""

from dataclasses import dataclass

import torch

from msd_geometry.contracts import InputError
from msd_geometry.features.observation import Observation
from msd_geometry.poses.interface import Placement
from msd_geometry.poses.panorama import solve_panorama

PAN_PIXELS, ROUGH_PAN_PIXELS = 0.6, 4.0
"""Footage with less parallax than the first only turns. Below the second, it is taken to if it has no structure."""


@dataclass(frozen=True)
class MatchedPoses:
    device: torch.device

    def locate(self, observation: Observation) -> Placement:

        from msd_geometry.poses.structure import solve_structure  # pycolmap loads only where used

        observation.refuse_one_frame()
        if not observation.matches.pairs:
            raise InputError(
                f"{observation.capture.name}: no two frames share enough features to find their cameras; "
                "they must show one still, textured scene and overlap"
            )
        panorama = solve_panorama(observation)
        if panorama.parallax < PAN_PIXELS:
            return panorama.placement
        structure = solve_structure(observation)
        placed = len(structure.frames) if structure else 0
        if panorama.parallax < ROUGH_PAN_PIXELS and placed < 0.8 * len(panorama.placement.frames):
            return panorama.placement
        if structure is None:
            raise InputError(
                f"{observation.capture.name}: its frames overlap, but fit neither a still scene nor a camera that "
                "only turns; too much may move, or the frames be too blurred"
            )
        return structure
