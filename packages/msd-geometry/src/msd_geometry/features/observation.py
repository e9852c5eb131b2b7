"""What a pose source or a depth source is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msd_geometry.cameras import Cameras, Size, limited_size
from msd_geometry.captures.capture import Capture, Frame
from msd_geometry.contracts import InputError
from msd_geometry.features.matching import Matches, gray_bytes, match_views

FEATURE_PIXELS = 480 * 640
READ_AT_ONCE = 16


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

    def refuse_one_frame(self) -> None:
        if len(self.frames) < 2:
            raise InputError(f"{self.capture.name}: one frame with no depth has no geometry; observe two or more")

    def placed(self, posed: Mapping[int, Frame]) -> "Observation":
        """Of these frames alone, which now have cameras."""
        placed = Observation(self.capture.replacing(posed), sorted(posed))
        if "matches" in vars(self) and not any(frame.lens and frame.lens.distorts for frame in posed.values()):
            # The pictures are as they were, so their matches still hold.
            placed.matches = self.matches.among([self.frames.index(frame) for frame in placed.frames])
        return placed
