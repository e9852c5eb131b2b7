"""What a geometry source is given, and what it must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from msd_geometry.cameras import Cameras, Size, limited_size
from msd_geometry.captures import Capture, Frame
from msd_geometry.sources.matching import Matches, gray_bytes, match_views
from msd_geometry.views import Views

FEATURE_PIXELS = 480 * 640
READ_AT_ONCE = 16


@dataclass(frozen=True)
class Placement:
    """Cameras for those frames that could be placed, in any one world."""

    frames: Mapping[int, Frame]
    """By index in the capture, now with a pose and a lens."""
    depths: Mapping[int, float]
    """Each one's typical depth, which fixes the world's scale."""
    method: str


@dataclass
class Observation:
    """The frames that a source may look at, in filming order."""

    capture: Capture
    frames: Sequence[int]

    @property
    def feature_size(self) -> Size:
        return limited_size(self.capture.size, FEATURE_PIXELS)

    @cached_property
    def matches(self) -> Matches:
        """Between places in `frames`, in pixels of `feature_size`."""
        runs = (self.frames[first : first + READ_AT_ONCE] for first in range(0, len(self.frames), READ_AT_ONCE))
        return match_views(np.concatenate([gray_bytes(self.capture.images(run, self.feature_size)) for run in runs]))

    def cameras(self, size: Size) -> Cameras:
        return self.capture.cameras(self.frames, size)

    def placed(self, placement: Placement) -> "Observation":
        placed = Observation(self.capture.replacing(placement.frames), sorted(placement.frames))
        if "matches" in vars(self) and not any(
            frame.lens and frame.lens.distorts for frame in placement.frames.values()
        ):
            # The pictures are as they were, so their matches still hold.
            placed.matches = self.matches.among([self.frames.index(frame) for frame in placed.frames])
        return placed


class GeometrySource(Protocol):
    @property
    def name(self) -> str:
        """Completes "depth from ..."."""

    def locate(self, observation: Observation) -> Placement:
        """Find cameras. Frames that have a pose already have a known lens too."""

    def measure(self, observation: Observation, size: Size) -> Views:
        """Depth and confidence for posed frames, in the world of their poses."""
