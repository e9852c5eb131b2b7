"""From a capture to a world: which frames open the video, which the memory takes, and their geometry."""

from dataclasses import dataclass

import torch

from msd.runtime import Stopwatch
from msd.settings import DEFAULT_OBSERVED, ShotOptions
from msd_geometry import InputError, Size, World, covering_size
from msd_geometry.captures import Capture
from msd_geometry.files import user_cache
from msd_geometry.progress import say
from msd_geometry.sources import (
    Located,
    Sources,
    choose_source,
    reconstruct,
    reconstruct_once,
    select_views,
)
from msd_geometry.world import StoredWorld

FURTHER_VIEWS = 14
MOST_MEMORY_POINTS = 40_000_000


@dataclass(frozen=True)
class Observed:
    stored: StoredWorld
    located: Located
    source: Sources
    geometry: str
    """Where the poses and the depth came from."""
    next_frame: int


def observe(
    capture: Capture, size: Size, options: ShotOptions, following: bool, device: torch.device, stopwatch: Stopwatch
) -> Observed:
    """When `following` the capture's own path, no later frame is read."""
    window = _observed_frames(capture, options, following)
    view_size = source_size(capture, size)
    further = _further_count(len(window), view_size, options, following)
    source = choose_source(options.geometry, capture, window, device, options.poses)
    with stopwatch("geometry"):
        job = capture, source, window, select_views(capture, window, further), view_size
        seen, reused = (
            (reconstruct(*job), False)
            if options.fresh_geometry or capture.exact
            else reconstruct_once(user_cache("geometry"), *job)
        )
    located, frames = seen.located, seen.frames
    geometry = f"poses from {located.method}, depth from {source.name}"
    say(f"Geometry: {geometry}; {len(frames)} views{', reused from an earlier run' * reused}.")
    if lost := [capture.frames[frame].name for frame in window if frame not in located.observed]:
        say(f"No camera was found for {len(lost)} of the observed frames, such as {lost[0]}; they are left out.")
    with stopwatch("memory"):
        views = seen.views.to(device).halved()
        del seen
        world = World.of(views)
    opening = list(map(frames.index, located.observed))
    cameras = located.capture.cameras(located.observed, view_size)
    stored = StoredWorld(world, opening, cameras, frames, capture.world_from_original)
    return Observed(stored, located, source, geometry, window.stop)


def source_size(capture: Capture, size: Size) -> Size:
    """The capture's own size, or less where the output could not show the detail."""
    return min(capture.size, covering_size(capture.size, size))


def check_frames(options: ShotOptions, observed: int) -> None:
    if options.frames <= observed:
        raise InputError(f"--frames {options.frames} counts the {observed} observed frames, which leaves none to make")


def _observed_frames(capture: Capture, options: ShotOptions, following: bool) -> range:
    available = len(capture)
    last = options.last_observed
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
    check_frames(options, count)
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
