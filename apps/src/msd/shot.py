"""From a capture, a path and options to a shot: what is observed, and the camera of every frame."""

from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from msd.runtime import Stopwatch, say
from msd.settings import ShotOptions
from msd_geometry import Cameras, InputError, Size, Views, tensor_record
from msd_geometry.cameras import covering_size
from msd_geometry.captures import Capture
from msd_geometry.images import fit_images
from msd_geometry.paths import Route, open_route, plan_path, survey
from msd_geometry.sources import Reconstruction, choose_source, follow, reconstruct, select_views

DEFAULT_SIZE = (480, 832)
DEFAULT_OBSERVED = 18
FURTHER_VIEWS = 14
MOST_MEMORY_POINTS = 40_000_000
FOLLOW_CAPTURE = "capture"


@tensor_record
class Shot:
    views: Views
    """What the memory is lifted from, uncropped."""
    opening: Float[Tensor, "observed 3 height width"]
    cameras: Cameras
    """Of every frame. Like those of `views`, relative to the first, which keeps points exact in fp32."""
    capture_cameras: Cameras
    """The same cameras in the capture's own world."""
    capture: Capture
    geometry: str
    """Where the poses and the depth came from."""
    remembered: list[int]
    """The capture's frame for each view."""
    true_frames: list[int] | None
    """Where the path follows the capture, its frame for each new one. For scoring only."""


def plan_shot(
    capture: Capture, path: str | Path, options: ShotOptions, device: torch.device, stopwatch: Stopwatch
) -> Shot:
    route = None if path == FOLLOW_CAPTURE else open_route(path)
    size = options.size or (DEFAULT_SIZE[::-1] if capture.size[0] > capture.size[1] else DEFAULT_SIZE)
    window, source_size = _observed_frames(capture, options, route is None), _source_size(capture, size)
    further = _further_count(len(window), source_size, options, route is None)
    source = choose_source(options.geometry, capture, window, device)
    with stopwatch("geometry"):
        seen = reconstruct(capture, source, window, select_views(capture, window, further), source_size)
    geometry = f"poses from {seen.poses_from}, depth from {source.name}"
    say(f"Geometry: {geometry}; {len(seen.frames)} views.")
    if lost := [capture.frames[frame].name for frame in window if frame not in seen.observed]:
        say(f"No camera was found for {len(lost)} of the observed frames, such as {lost[0]}; they are left out.")

    capture, count, true_frames = seen.capture, options.frames - len(seen.observed), None
    opening_cameras = capture.cameras(seen.observed, source_size).fitted(size)
    with stopwatch("path"):
        if route is None:
            later = range(window.stop, min(window.stop + count, len(capture)))
            capture = follow(seen, source, later)
            true_frames = [frame for frame in later if capture.posed([frame])]
            future = capture.cameras(true_frames, source_size).fitted(size)
        else:
            future = _planned(route, seen, opening_cameras, count, options)
    cameras, opening = opening_cameras + future, read_frames(capture, seen.observed, size).to(device)
    views, relative = seen.views.to(device), cameras.relative_to(cameras)
    return Shot(views, opening, relative, cameras, capture, geometry, seen.frames, true_frames)


def read_frames(capture: Capture, frames: list[int], size: Size) -> Float[Tensor, "frames 3 height width"]:
    return fit_images(capture.images(frames, _source_size(capture, size)), size)


def _planned(route: Route, seen: Reconstruction, opening: Cameras, count: int, options: ShotOptions) -> Cameras:
    stage = survey(seen.views, opening.relative_to(opening)).moved(opening)
    plan = plan_path(route, stage, seen.capture, count, options.fps, options.amount, options.anchor)
    for note in plan.notes:
        say(note)
    return plan.cameras


def _source_size(capture: Capture, size: Size) -> Size:
    """The capture's own size, or less where the output could not show the detail."""
    return min(capture.size, covering_size(capture.size, size))


def _observed_frames(capture: Capture, options: ShotOptions, following: bool) -> range:
    available, last = len(capture), options.last_observed
    if last is not None and last >= available:
        raise InputError(f"--from {last}: {capture.name} has frames 0 to {available - 1}")
    usual = available if last is None else last + 1
    if following and last is None and available <= DEFAULT_OBSERVED:
        usual = (available + 1) // 2
    count = options.observe or min(DEFAULT_OBSERVED, usual)
    last = count - 1 if last is None else last
    if count > available:
        raise InputError(f"{capture.name}: it has {available} frames, fewer than --observe {count}")
    if last < count - 1:
        raise InputError(f"--from {last}: with --observe {count}, {capture.name} allows {count - 1} to {available - 1}")
    if options.frames <= count:
        raise InputError(f"--frames {options.frames} counts the {count} observed frames, which leaves none to make")
    if following and last + 1 == available:
        raise InputError(f"{capture.name}: no frame follows the {count} observed; lower --observe or --from")
    return range(last + 1 - count, last + 1)


def _further_count(observed: int, size: Size, options: ShotOptions, following: bool) -> int:
    """How many views the memory may take besides the observed ones."""
    room = MOST_MEMORY_POINTS // (size[0] * size[1])
    views = options.memory_views or (observed if following else max(observed, min(observed + FURTHER_VIEWS, room)))
    if views < observed:
        raise InputError(f"--memory-views {views} counts the {observed} observed frames, so it cannot be less")
    if following and views > observed:
        raise InputError("--memory-views cannot be used with --path capture: the memory would hold the future")
    if following and (options.amount != 1 or options.anchor != "auto"):
        raise InputError("--amount and --anchor do not apply to --path capture")
    if views > room:
        raise InputError(
            f"{views} views of {size[0]}x{size[1]} pass the memory's limit of "
            f"{MOST_MEMORY_POINTS:,} points; lower --memory-views, --observe or --size"
        )
    return views - observed
