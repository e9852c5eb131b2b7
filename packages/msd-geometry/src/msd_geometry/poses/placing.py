"""Giving unposed frames the cameras that a solver found for their pictures."""

from dataclasses import replace

from jaxtyping import Float64
from torch import Tensor

from msd_geometry.cameras import Size
from msd_geometry.captures.capture import Capture, Frame
from msd_geometry.captures.lens import Lens, same_shape
from msd_geometry.features.observation import Observation


def lens_groups(observation: Observation) -> list[int]:
    """One number for the frames that seem to share a lens: those of one shape and one stated focal length."""
    capture = observation.capture
    groups = dict[tuple[float, ...], int]()
    frames = [capture.frames[frame] for frame in observation.frames]
    focals = [float(capture.pinhole(frame, (100, 100)).intrinsics[0, 0]) for frame in frames]
    keys = [
        (round(focal), round(frame.size[0] / frame.size[1], 1)) for focal, frame in zip(focals, frames, strict=True)
    ]
    return [groups.setdefault(key, len(groups)) for key in keys]


def is_plausible_focal(focal: float, size: Size) -> bool:
    """A solver that has run away gives one that no lens has."""
    return 0.15 < focal / max(size) < 20


def placed_frame(capture: Capture, index: int, world_from_camera: Float64[Tensor, "4 4"], lens: Lens) -> Frame:
    """`lens` describes the frame as the capture shows it, which may be a crop of the frame's own picture."""
    frame = capture.frames[index]
    shown = lens.resized(capture.size)
    if not same_shape(frame.size, capture.size):
        scale = min(frame.size[0] / capture.size[0], frame.size[1] / capture.size[1])
        shown = replace(Lens.centred(frame.size, scale * shown.fx), radial=shown.radial)
    return replace(frame, world_from_camera=world_from_camera, lens=shown)
