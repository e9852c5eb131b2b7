"""What a pose source must do, and the registry of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from msd_geometry.captures.capture import Frame
from msd_geometry.features.observation import Observation
from msd_geometry.registry import Registry


@dataclass(frozen=True)
class Placement:
    """Cameras for those frames that could be placed, in any one world."""

    frames: Mapping[int, Frame]
    """By index in the capture, now with a pose and a lens."""
    depths: Mapping[int, float]
    """Each one's typical depth, which fixes the world's scale."""
    method: str


class PoseSource(Protocol):
    def locate(self, observation: Observation) -> Placement:
        """Find cameras. Frames that have a pose already have a known lens too."""


POSE_SOURCES = Registry[PoseSource](
    {
        "vggt": "msd_geometry.depth.vggt:Vggt",
        "capture": "msd_geometry.poses.given:GivenPoses",
        "pycolmap": "msd_geometry.poses.matched:MatchedPoses",
    }
)
"""The choices of `--poses`. Each is made with a device."""
