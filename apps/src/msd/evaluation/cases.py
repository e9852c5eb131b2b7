"""A scene made ready for scoring: its truth, its baselines, and a way to film it with any model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from msd.evaluation.clip_scores import Examiner
from msd.filming import STRIDE, Take
from msd.models import ChosenModel
from msd.pictures import to_bytes
from msd.report import Figures
from msd.runtime import Stopwatch, hushed
from msd.settings import DEFAULT_SIZE, ShotOptions
from msd.shot import FOLLOW_CAPTURE, Shot, plan_shot
from msd_geometry import InputError, Size, Views, splat
from msd_geometry.cameras import covering_size
from msd_geometry.captures import Capture
from msd_geometry.images import fit_images, resize_images
from msd_geometry.visibility import measured_points, plain_coverage, true_visibility
from msd_model import Codec, Conditioning, Window, sample_keyframes
from msd_model.conditioning import condition_on, warp_window
from msd_train import ClipSettings
from msd_train.held_out import depth_errors, held_out_clip, truly_seen
from msd_train.perceptual import Perception
from msd_train.scores import Frames, baselines


@dataclass(frozen=True)
class Case:
    examiner: Examiner
    baselines: dict[str, Frames]
    film: Callable[[ChosenModel], tuple[Frames, Figures]]
    """The new frames, and any figures that only this kind of case has."""


def video_case(capture: Capture, size: Size | None, perception: Perception | None, device: torch.device) -> Case:
    """The final 8-bit video of `sample --path capture`. An exact capture's depth tells what was really seen."""
    shot, truth = _followed(capture, ShotOptions(size=size), device)
    observed = len(shot.opening)
    cameras = shot.cameras[len(shot.opening) :]
    if capture.exact:
        seen = _truly_seen(capture, observed, len(shot.cameras), cameras.size).to(device)
    else:
        seen = plain_coverage(measured_points(shot.world.seen), cameras)
    warp = splat(shot.world.observed, cameras)

    def film(model: ChosenModel) -> tuple[Frames, Figures]:
        take = Take(shot, model, Stopwatch(), world_wanted=False)
        parts = []
        while not take.finished:
            parts += [to_bytes(footage.output) for footage in take.next_window()]
        return torch.cat(parts) / 255, {}

    plain = baselines(to_bytes(warp.colour) / 255, warp.coverage, shot.opening[-1])
    return Case(Examiner(to_bytes(truth) / 255, seen, cameras, STRIDE, perception), plain, film)


def procedural_keyframes(index: int, like: ChosenModel, perception: Perception | None, device: torch.device) -> Case:
    """A held-out clip with damaged depth, at the model's size."""
    layout = like.weights.codec.layout
    clip = held_out_clip(index, clip_settings(like), layout, device)
    seen = truly_seen(clip)
    # Counted from the end, where the last latent's frame is.
    new = list(range(-1, -len(seen) - 1, -layout.frames_per_latent))[::-1]
    true_depth = clip.window.memory.scene_depth / clip.exact.depth[new]
    return _keyframes(clip.window, clip.truth[new, :3], seen[new], true_depth, like, perception)


def captured_keyframes(
    capture: Capture, like: ChosenModel, perception: Perception | None, device: torch.device
) -> Case:
    """The first window of `sample --path capture`, at the model's size."""
    settings = like.settings
    options = ShotOptions(
        frames=settings.frames, observe=settings.observed if len(capture) > settings.observed else None
    )
    shot, truth = _followed(capture, options, device)
    size = like.working_size(shot.cameras.size)
    length = len(shot.cameras) - (len(shot.cameras) - 1) % STRIDE
    frames = [frame for frame in range(0, length, STRIDE) if frame >= len(shot.opening)]
    if not frames:
        raise InputError(f"{capture.name}: no keyframe follows its observed frames")
    window = Take(shot, like, Stopwatch()).window(range(length), size, like.weights.codec.layout)
    seen = plain_coverage(measured_points(shot.world.seen), window.cameras[frames])
    truth = resize_images(truth[[frame - len(shot.opening) for frame in frames]], size)
    return _keyframes(window, truth, seen, None, like, perception)


def clip_settings(model: ChosenModel) -> ClipSettings:
    frames, observed = model.settings.frames, model.settings.observed
    size = model.working_size(DEFAULT_SIZE)
    return ClipSettings(size=size, frames=frames, fewest_observed=observed, most_observed=observed)


def _keyframes(
    window: Window, truth: Frames, seen: Tensor, depth: Tensor | None, like: ChosenModel, perception: Perception | None
) -> Case:
    """The truth is of the last frame of each new latent."""
    layout = like.weights.codec.layout
    new = slice(-len(truth), None)
    every = layout.frames_per_latent
    warp = warp_window(window, layout)
    known = warp[::every][new]

    @lru_cache(1)
    def conditioned(codec: Codec) -> Conditioning:
        return condition_on(warp, window, codec)

    def film(model: ChosenModel) -> tuple[Frames, Figures]:
        if (model.weights.codec.layout, model.settings.pixels) != (layout, like.settings.pixels):
            raise InputError(f"{model.name} and {like.name} work at different sizes: compare their videos instead")
        conditioning = conditioned(model.weights.codec)
        sampler = model.sampler
        if (correction := model.correct(window, conditioning, sampler)) is not None:
            conditioning, sampler = correction.conditioning, correction.settings
        sampled = sample_keyframes(model.weights, conditioning, sampler)
        if sampled.inverse_depth is None or depth is None:
            return sampled.colour[::every][new], {}
        return sampled.colour[new], depth_errors(sampled.inverse_depth[new], known, depth)

    plain = baselines(known.colour, known.coverage, resize_images(window.opening[-1:], window.cameras.size)[0])
    return Case(Examiner(truth, seen, window.cameras[::STRIDE][new], 1, perception), plain, film)


def _followed(capture: Capture, options: ShotOptions, device: torch.device) -> tuple[Shot, Frames]:
    with hushed(capture.exact):
        shot = plan_shot(capture, FOLLOW_CAPTURE, options, device, Stopwatch())
    assert shot.truth is not None
    return shot, shot.truth(range(len(shot.opening), len(shot.cameras))).to(device)


def _truly_seen(capture: Capture, observed: int, frames: int, size: Size) -> Tensor:
    """Worked out at half the size, then cropped as the pictures are."""
    half = covering_size(capture.size, (size[0] // 2, size[1] // 2))
    depth = capture.depth(range(frames), half)
    views = Views(capture.cameras(range(frames), half), depth[:, None].expand(-1, 3, -1, -1), depth)
    seen = true_visibility(views[range(observed)], views[range(observed, frames)])
    return fit_images(seen[:, None].float(), size)[:, 0] > 0.5
