"""From a capture, a path and options to a shot: what is observed, and the camera of every frame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from msd.runtime import say
from msd.settings import ShotOptions
from msd_geometry import Cameras, Capture, InputError, Size, Views, tensor_record
from msd_geometry.cameras import covering_size
from msd_geometry.images import fit_images
from msd_geometry.transforms_json import read_camera_path

DEFAULT_SIZE = (480, 832)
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
    true_frames: range | None
    """Where the path follows the capture, its frame for each of ours. For scoring only."""


def plan_shot(capture: Capture, path: str | Path, options: ShotOptions, device: torch.device) -> Shot:
    portrait = capture.cameras.size[0] > capture.cameras.size[1]
    size = options.size or (DEFAULT_SIZE[::-1] if portrait else DEFAULT_SIZE)
    observed = _observed_frames(capture, options)
    true_frames = None
    if path == FOLLOW_CAPTURE:
        if options.memory_views not in (None, options.observe):
            raise InputError("--memory-views cannot be used with --path capture: the memory would hold the future")
        if observed.stop == len(capture.cameras):
            raise InputError(
                f"{capture.name}: no frame follows the {len(observed)} observed; lower --observe or --from"
            )
        true_frames = range(observed.start, min(observed.start + options.frames, len(capture.cameras)))
        cameras = capture.cameras[true_frames].fitted(size)
    else:
        if not Path(path).is_file():
            raise InputError(f"--path {path}: no such file; give `capture` or a transforms.json of cameras")
        opening_cameras = capture.cameras[observed].fitted(size)
        future = read_camera_path(Path(path), opening_cameras[-1:])
        cameras = (opening_cameras + future)[: options.frames]
        if len(cameras) < len(observed) + len(future):
            say(f"Following the first {len(cameras) - len(observed)} of {len(future)} cameras; --frames allows more.")

    remembered = [*observed, *_further_frames(capture, observed, options.memory_views)]
    source_size = _source_size(capture, size)
    if len(remembered) * source_size[0] * source_size[1] > MOST_MEMORY_POINTS:
        raise InputError(
            f"{len(remembered)} views of {source_size[0]}x{source_size[1]} pass the memory's limit of "
            f"{MOST_MEMORY_POINTS:,} points; lower --memory-views, --observe or --size"
        )
    views = capture.views(remembered, source_size).to(device)
    opening = fit_images(views.images[: len(observed)], size)
    views = replace(views, cameras=views.cameras.relative_to(cameras))
    return Shot(views, opening, cameras.relative_to(cameras), cameras, true_frames)


def read_truth(capture: Capture, frames: Sequence[int], size: Size) -> Float[Tensor, "frames 3 height width"]:
    return fit_images(capture.images(frames, _source_size(capture, size)), size)


def _source_size(capture: Capture, size: Size) -> Size:
    """The capture's own size, or less where the output could not show the detail."""
    return min(capture.cameras.size, covering_size(capture.cameras.size, size))


def _observed_frames(capture: Capture, options: ShotOptions) -> range:
    count, available = options.observe, len(capture.cameras)
    last = count - 1 if options.last_observed is None else options.last_observed
    if count > available:
        raise InputError(f"{capture.name}: it has {available} frames, fewer than --observe {count}")
    if not count - 1 <= last < available:
        raise InputError(f"--from {last}: with --observe {count}, {capture.name} allows {count - 1} to {available - 1}")
    if options.frames <= count:
        raise InputError(f"--frames {options.frames} counts the {count} observed frames, which leaves none to make")
    return range(last + 1 - count, last + 1)


def _further_frames(capture: Capture, observed: range, memory_views: int | None) -> list[int]:
    if memory_views is not None and memory_views < len(observed):
        raise InputError(
            f"--memory-views {memory_views} counts the {len(observed)} observed frames, so it cannot be less"
        )
    others = [frame for frame in range(len(capture.cameras)) if frame not in observed]
    wanted = min(len(others), (memory_views or len(observed)) - len(observed))
    return [others[int((index + 0.5) * len(others) / wanted)] for index in range(wanted)]
