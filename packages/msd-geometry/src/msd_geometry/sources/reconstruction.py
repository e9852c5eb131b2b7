"""From a capture to views with depth, by any source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msd_geometry.cameras import Size, limited_size
from msd_geometry.captures.capture import Capture
from msd_geometry.contracts import InputError
from msd_geometry.depth.cross_check import cross_check
from msd_geometry.depth.exposure import measure_exposure
from msd_geometry.features.observation import FEATURE_PIXELS, Observation
from msd_geometry.poses.check import check_poses
from msd_geometry.quaternions import interpolate_poses
from msd_geometry.rigid import umeyama
from msd_geometry.sources.choice import GeometrySource, reads_capture_depth
from msd_geometry.views import Views

ANCHOR_STRIDE = 2


@dataclass(frozen=True)
class Located:
    capture: Capture
    """Now with a camera for each frame that was reconstructed."""
    observed: list[int]
    """Those of the observed frames that have a camera."""
    method: str
    unit: float | None
    """Where the poses were solved for, the solver's typical depth of the last observed frame."""


@dataclass(frozen=True)
class Reconstruction:
    views: Views
    """Relative to the first observed camera, which keeps points exact in fp32."""
    frames: list[int]
    """Those of `views`, in filming order."""
    located: Located


def hold_frames(
    capture: Capture, source: GeometrySource, observed: Sequence[int], further: Sequence[int], size: Size
) -> Observation:
    """The frames that a reconstruction reads, decoded."""
    usable = (frame for frame in further if capture.has_depth([frame]) or not reads_capture_depth(source))
    frames = sorted([*observed, *usable])
    return Observation(capture.holding(frames, max(size, limited_size(capture.size, FEATURE_PIXELS))), frames)


def reconstruct(
    capture: Capture, source: GeometrySource, observed: Sequence[int], further: Sequence[int], size: Size
) -> Reconstruction:
    """Reads the `observed` and `further` frames, and no others. Frames for which no camera is found are left out."""
    return reconstruct_held(hold_frames(capture, source, observed, further, size), source, observed, size)


def reconstruct_held(
    observation: Observation, source: GeometrySource, observed: Sequence[int], size: Size
) -> Reconstruction:
    capture = observation.capture
    poses_from = "the capture"
    unit = None
    if capture.posed(observation.frames):
        check_poses(observation, reads_capture_depth(source))
    else:
        placement = source.locate(observation)
        placed = [frame for frame in observed if frame in placement.frames]
        if 2 * len(placed) < len(observed) or not placed:
            raise InputError(
                f"{capture.name}: cameras were found for only {len(placed)} of the {len(observed)} observed frames, "
                "which may be blurred, blank or cut between shots; choose others with --from"
            )
        observed = placed
        poses_from = placement.method
        unit = placement.depths[placed[-1]]
        observation = observation.placed(placement.frames)
    views = source.measure(observation, size)
    capture = observation.capture
    frames = list(observation.frames)
    usable = capture.usable(frames, size)
    if not (usable & (views.depth > 0)).any():
        raise InputError(f"{capture.name}: its masks leave nothing to remember; black marks what to leave out")
    if not usable.all():
        views = replace(views, confidence=usable * (1.0 if views.confidence is None else views.confidence))
    views = replace(views, cameras=views.cameras.relative_to(capture.cameras(observed, size)))
    views = cross_check(measure_exposure(views))
    return Reconstruction(views, frames, Located(capture, list(observed), poses_from, unit))


def follow(located: Located, source: GeometrySource, later: Sequence[int]) -> Capture:
    """The capture with cameras for `later` frames too. They are solved for apart, and change nothing seen."""
    capture, observed = located.capture, located.observed
    if located.unit is None:
        return capture
    last = capture.frames[observed[-1]]
    capture = capture.replacing({frame: replace(capture.frames[frame], lens=last.lens) for frame in later})
    anchors = observed[::-ANCHOR_STRIDE][::-1]
    placement = source.locate(Observation(capture, [*anchors, *later]))
    found = [frame for frame in (observed[-1], *later) if frame in placement.frames]
    if found[:1] != observed[-1:] or len(found) < 2:
        raise InputError(
            f"{capture.name}: no cameras were found for the frames after the observed; give another --path"
        )
    solved = capture.replacing(placement.frames).cameras(found, capture.size).world_from_camera
    scale = located.unit / placement.depths[observed[-1]]
    poses = umeyama(solved[:1], capture.cameras(found[:1], capture.size).world_from_camera, scale)(solved)
    wanted = [frame for frame in later if frame <= found[-1]]
    between = zip(wanted, interpolate_poses(poses, found, wanted), strict=True)
    return capture.replacing({frame: replace(capture.frames[frame], world_from_camera=pose) for frame, pose in between})
