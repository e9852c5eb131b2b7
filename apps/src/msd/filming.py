"""The method, window by window: imagine keyframes, write them into the world, then film the world."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Float
from torch import Tensor

from msd.inbetween import keep_imagined, restore_detail, warp_keyframes
from msd.pictures import to_bytes
from msd.runtime import ChosenModel, Stopwatch
from msd.settings import WriteBack
from msd.shot import Shot
from msd_evidence import pixel_knownness
from msd_geometry import Cameras, Memory, Views, Warp, World, overlay, splat, tensor_record, write_back
from msd_geometry.sources import depth_of_frames
from msd_model import Conditioning, Keyframes, Window, build_conditioning, sample_keyframes
from msd_schedule import CalendarSettings

WINDOW_FRAMES = 81
FIRST_CONTEXT, LATER_CONTEXT = 18, 17
"""The most frames that open the first window and each later one."""
BATCH = 4
PATH_PLACES = 128


@tensor_record
class Footage:
    """Consecutive frames at the output's size, from frame `first` on."""

    first: int
    output: Float[Tensor, "frames 3 height width"]
    warp: Float[Tensor, "frames 3 height width"]
    """Of the world as the model found it, with what earlier windows imagined."""
    knownness: Float[Tensor, "frames height width"]
    observed_warp: Float[Tensor, "frames 3 height width"]
    coverage: Float[Tensor, "frames height width"]
    """Of the observed memory."""

    @property
    def span(self) -> range:
        return range(self.first, self.first + len(self.output))


@dataclass(frozen=True)
class Trust:
    """Shares of trusted tokens in one window."""

    new: float
    first_covered: float | None
    """Among the fully covered tokens of the first new latent frame."""


@dataclass
class Take:
    """A shot being filmed. The world, the context and `filmed` are all that one window hands to the next."""

    shot: Shot
    model: ChosenModel | None
    stopwatch: Stopwatch
    write_back: WriteBack = "model"
    on_step: Callable[[], object] = lambda: None
    """Called after each forward pass."""
    world: World = field(init=False)
    context: Tensor = field(init=False)
    """The last frames, as bytes."""
    filmed: int = field(init=False)
    trust: Trust | None = field(default=None, init=False)
    """Of the latest window."""

    def __post_init__(self) -> None:
        self.world, self.filmed = self.shot.world, len(self.shot.opening)
        self.context = to_bytes(self.shot.opening[-FIRST_CONTEXT:])

    @property
    def finished(self) -> bool:
        return self.filmed == len(self.shot.cameras)

    def opening(self) -> Iterator[Footage]:
        for frame, image in enumerate(self.shot.opening.split(1)):
            known = torch.ones_like(image[:, 0])
            yield Footage(frame, image, image, known, image, known)

    def next_window(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Footage]:
        """Its new frames, or at least the `wanted` ones. With no model, they are the warp itself."""
        start = self.filmed - len(self.context)
        stop = min(start + WINDOW_FRAMES, len(self.shot.cameras))
        keyframes, grown = (None, self.world) if self.model is None else self._imagine(self.model, range(start, stop))
        stride = self.model.weights.codec.layout.frame_stride if self.model else BATCH
        context, first = self.context, self.filmed
        while first < stop:
            before = (first - start - 1) // stride
            span = range(first, min(start + (before + 1) * stride + 1, stop))
            first = span.stop
            if span.stop > stop - LATER_CONTEXT or any(map(wanted, span)):
                after_share = (torch.tensor(span, device=context.device) - start) / stride - before
                pair = keyframes and keyframes[[before, before + 1]]
                footage = self._film(span, pair, torch.stack([1 - after_share, after_share], 1), grown.imagined)
                if span.stop > stop - LATER_CONTEXT:
                    context = torch.cat([context, to_bytes(footage.output)])[-LATER_CONTEXT:]
                yield footage
        self.world, self.context, self.filmed = self.world if self.write_back == "off" else grown, context, stop

    def _imagine(self, model: ChosenModel, frames: range) -> tuple[Views, World]:
        """The window's keyframes, and the world with them written into it."""
        world, layout = self.world, model.weights.codec.layout
        padded = [min(frames.start + step, frames[-1]) for step in range(layout.padded_length(len(frames)))]
        cameras = self.shot.cameras[padded].resized(model.weights.working_size(self.shot.cameras.size))
        with self.stopwatch("conditioning"):
            window = Window(world.observed, cameras, self.context / 255, world.imagined)
            conditioning = build_conditioning(window, model.weights.codec)
        sampler = model.sampler.model_copy(update={"seed": model.sampler.seed + 1_000_003 * frames.start})
        with self.stopwatch("sampling"):
            sampled = sample_keyframes(model.weights, conditioning, sampler, lambda _: self.on_step())
        first_new = (len(self.context) - 1) // layout.frame_stride + 1
        self.trust = _trust(conditioning, first_new)
        with self.stopwatch("write-back"):
            keyframes = self._with_depth(sampled, cameras[layout.latent_frames(len(cameras))], conditioning.warp)
            ahead = self.shot.cameras.centres[frames.start :][: PATH_PLACES * BATCH : BATCH]
            new = range(first_new, len(keyframes.cameras))
            return keyframes, write_back(world, keyframes[new], conditioning.warp[first_new:], ahead)

    def _with_depth(self, sampled: Keyframes, cameras: Cameras, known: Warp) -> Views:
        if sampled.inverse_depth is not None and self.write_back != "geometry":
            return Views(cameras, sampled.colour, self.world.unit / sampled.inverse_depth)
        known_depth = torch.where(known.coverage > 0, self.world.unit / known.inverse_depth, 0)
        return depth_of_frames(Views(cameras, sampled.colour, known_depth), self.shot.depth_source, self.world.unit)

    def _film(self, span: range, keyframes: Views | None, shares: Tensor, imagined: Memory | None) -> Footage:
        cameras, earlier = self.shot.cameras[span], self.world.imagined
        with self.stopwatch("splat"):
            observed = splat(self.world.observed, cameras)
            found = observed if earlier is None else overlay(observed, splat(earlier, cameras))
            now = found if imagined is earlier or imagined is None else overlay(observed, splat(imagined, cameras))
            found = found.without_coarse()
            knownness = pixel_knownness(found)
        footage = Footage(span.start, found.colour, found.colour, knownness, observed.colour, observed.coverage)
        if keyframes is None:
            return footage
        with self.stopwatch("in-betweens"):
            frames = warp_keyframes(keyframes, shares, cameras, now)
            frames = restore_detail(frames, found, knownness, cameras.size[0] / keyframes.cameras.size[0])
            return replace(footage, output=keep_imagined(frames, now))


def _trust(conditioning: Conditioning, first_new: int) -> Trust:
    trusted = (conditioning.evidence.trust[first_new:] >= CalendarSettings.trust_threshold).float()
    covered = trusted[0][conditioning.controls.coverage[0, first_new].mean(-1) == 1]
    return Trust(float(trusted.mean()), float(covered.mean()) if len(covered) else None)
