"""The source that trusts the capture: a depth sensor's maps, or any that came with it."""

import torch

from msd_geometry.cameras import Size
from msd_geometry.contracts import InputError
from msd_geometry.sources.interface import Observation, Placement
from msd_geometry.views import Views

SENSOR_ERROR = 0.01


class OwnDepth:
    name = "the capture's own maps"

    def locate(self, observation: Observation) -> Placement:
        raise InputError(f"{observation.capture.name}: it has no poses or depth of its own; use --geometry stereo")

    def measure(self, observation: Observation, size: Size) -> Views:
        capture, frames = observation.capture, observation.frames
        depth = capture.depth(frames, size)
        if not depth.any():
            raise InputError(f"{capture.name}: every depth of the observed frames is 0; try --geometry stereo")
        return Views(
            observation.cameras(size), capture.images(frames, size), depth, None, torch.full_like(depth, SENSOR_ERROR)
        )
