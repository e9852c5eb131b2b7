"""The pose source that finds nothing, for captures that must bring their own cameras."""

from dataclasses import dataclass

import torch

from msd_geometry.contracts import InputError
from msd_geometry.features.observation import Observation
from msd_geometry.poses.interface import Placement


@dataclass(frozen=True)
class GivenPoses:
    device: torch.device

    def locate(self, observation: Observation) -> Placement:
        raise InputError(f"{observation.capture.name}: it has no poses or depth of its own; use --geometry stereo")
