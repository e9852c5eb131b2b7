"""The method, window by window: imagine keyframes, write them into the world, then film the world."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd.inbetween import Painted, keep_imagined, restore_detail, warp_keyframes
from msd.models import ChosenModel
from msd.pictures import to_bytes
from msd.runtime import Stopwatch
from msd.seams import blend_rims, soften_silhouettes
from msd.shot import Shot
from msd_evidence import pixel_knownness
from msd_geometry import Size, Views, Warp, World, overlay, splat, tensor_record, write_back
from msd_geometry.images import resize_images
from msd_geometry.sources import depth_of_frames
from msd_model import Conditioning, SamplingDefaults, Window, build_conditioning, sample_keyframes
from msd_model.correction import Correction
from msd_schedule import CalendarSettings, TokenLayout

STRIDE = TokenLayout.frame_stride
AUTOENCODER_BLUR = 2.0
"""In pixels: about the finest detail that Wan's autoencoder keeps."""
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
    uncertainty: Float[Tensor, "frames height width"] | None = None

    @property
    def span(self) -> range:
        return range(self.first, self.first + len(self.output))


@dataclass(frozen=True)
class Trust:
    """Shares of trusted tokens in one window."""

    new: float
    first_covered: float | None
    """Among the fully covered tokens of the first new latent frame."""
    doubted: float


@dataclass(frozen=True)
class Imagined:
    """What the model made of one window."""

    pictures: Float[Tensor, "frames 3 height width"] | Painted
    """Every frame, or keyframes that the rest have to be warped from."""
    world: World
    """With them written into it."""
    uncertainty: Float[Tensor, "latents rows columns"] | None


class Warps(NamedTuple):
    """The world, as a window found it, from some of its cameras."""

    observed: Warp
    layered: Warp
    """With what earlier windows imagined."""
    shown: Warp
    """As the model sees that."""
    knownness: Float[Tensor, "frames height width"]


@dataclass
class Take:
    """A shot being filmed. One window hands the next only the world, the context, `kept_points` and `filmed`."""

    shot: Shot
    model: ChosenModel | None
    stopwatch: Stopwatch
    world_wanted: bool = True
    """Whether anything reads the world after the last window."""
    on_step: Callable[[float], object] = lambda _: None
    """Called after each step of the sampler, with the share of them that is done."""
    world: World = field(init=False)
    context: Tensor = field(init=False)
    """The last frames, as bytes."""
    filmed: int = field(init=False)
    kept_points: Tensor = field(init=False)
    """Which of the shot's observed points self-correction has left in the world."""
    trust: Trust | None = field(default=None, init=False)
    """Of the latest window."""

    def __post_init__(self) -> None:
        self._lengths = SamplingDefaults() if self.model is None else self.model.settings
        self.world = self.shot.world
        self.filmed = len(self.shot.opening)
        self.context = to_bytes(self.shot.opening[-self._lengths.observed :])
        self.kept_points = self.context.new_ones(len(self.world.observed), dtype=torch.bool)

    @property
    def finished(self) -> bool:
        return self.filmed == len(self.shot.cameras)

    @property
    def window_frames(self) -> range:
        """Of the window that is next, or being filmed."""
        start = self.filmed - len(self.context)
        return range(start, min(start + self._lengths.frames, len(self.shot.cameras)))

    def opening(self) -> Iterator[Footage]:
        for frame, image in enumerate(self.shot.opening.split(1)):
            known = torch.ones_like(image[:, 0])
            doubts = self.model is not None and self.model.self_corrects
            yield Footage(frame, image, image, known, image, known, 0 * known if doubts else None)

    def keep_points(self, kept: Tensor) -> None:
        """Of those that are left."""
        if not kept.all():
            self.kept_points = self.kept_points.masked_scatter(self.kept_points, kept)
            self.world = replace(self.world, observed=self.world.observed.keeping(kept))

    def window(self, frames: range, size: Size, layout: TokenLayout) -> Window:
        """The last camera repeats until the window ends on a whole latent."""
        padded = [min(frames.start + step, frames[-1]) for step in range(layout.padded_length(len(frames)))]
        cameras = self.shot.cameras[padded].resized(size)
        return Window(self.world.observed, cameras, self.context / 255, self.world.imagined)

    def next_window(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Footage]:
        """Its new frames, or at least the `wanted` ones. With no model, they are the warp itself."""
        start, stop = self.window_frames.start, self.window_frames.stop
        imagined = None if self.model is None else self._imagine(self.model, range(start, stop))
        # Later windows open on whole latents.
        handed_on = self._lengths.observed - (self._lengths.observed - 1) % STRIDE
        context, first = self.context, self.filmed
        while first < stop:
            span = range(first, min(first + (start - first) % STRIDE + 1, stop))
            first = span.stop
            if span.stop > stop - handed_on or any(map(wanted, span)):
                footage = self._film(span, start, imagined)
                if span.stop > stop - handed_on:
                    context = torch.cat([context, to_bytes(footage.output)])[-handed_on:]
                yield footage
        if imagined is not None and self.model is not None and self.model.write_back != "off":
            self.world = imagined.world
        self.context = context
        self.filmed = stop

    def _imagine(self, model: ChosenModel, frames: range) -> Imagined:
        layout = model.weights.codec.layout
        window = self.window(frames, model.working_size(self.shot.cameras.size), layout)
        with self.stopwatch("conditioning"):
            conditioning = build_conditioning(window, model.weights.codec)
        sampler = model.sampler.model_copy(update={"seed": model.sampler.seed + 1_000_003 * frames.start})
        with self.stopwatch("sampling"):
            if (correction := model.correct(window, conditioning, sampler)) is not None:
                conditioning, sampler = correction.conditioning, correction.settings
                self.keep_points(correction.kept_points)
            shares = (step / sampler.steps for step in count(1))
            sampled = sample_keyframes(model.weights, conditioning, sampler, lambda _: self.on_step(next(shares)))
        first_new = (len(self.context) - 1) // STRIDE + 1
        every_frame = layout.kind == "causal"
        world = self.world
        self.trust = _trust(conditioning, correction, first_new)
        uncertainty = None if correction is None else correction.uncertainty
        remembered = model.write_back != "off" and (self.world_wanted or frames.stop < len(self.shot.cameras))
        if every_frame and not remembered:
            return Imagined(sampled.colour, world, uncertainty)
        with self.stopwatch("write-back"):
            step = layout.frames_per_latent
            known, cameras = conditioning.warp[::step], window.cameras[::STRIDE]
            keyframes = Views(cameras, sampled.colour[::step], known.depth(world.unit))
            if sampled.inverse_depth is None or model.write_back == "geometry":
                keyframes = depth_of_frames(keyframes, self.shot.depth_source, world.unit)
            else:
                keyframes = replace(keyframes, depth=world.unit / sampled.inverse_depth)
            ahead = self.shot.cameras.centres[frames.start :][: PATH_PLACES * STRIDE : STRIDE]
            grown = write_back(
                world, keyframes[range(first_new, len(cameras))], known[first_new:], ahead, not every_frame
            )
        if every_frame:
            return Imagined(sampled.colour, grown, uncertainty)
        changes = (sampled.colour - conditioning.guide[:, :3]) * conditioning.guide[:, 4:5]
        return Imagined(Painted(keyframes, changes), grown, uncertainty)

    def warp(self, span: range) -> Warps:
        cameras = self.shot.cameras[span]
        earlier = self.world.imagined
        with self.stopwatch("splat"):
            observed = splat(self.world.observed, cameras)
            layered = observed if earlier is None else overlay(observed, splat(earlier, cameras))
            shown = layered.without_coarse()
            return Warps(observed, layered, shown, pixel_knownness(shown))

    def _film(self, span: range, start: int, imagined: Imagined | None) -> Footage:
        """`span` lies between two keyframes of the window that begins at `start`."""
        warps = self.warp(span)
        doubt = None
        shown = warps.shown.colour
        observed = warps.observed
        output = shown if imagined is None else self._finish(span, start, imagined, warps)
        if imagined is not None and imagined.uncertainty is not None:
            latent = imagined.uncertainty[None, [(span.start - start - 1) // STRIDE + 1]]
            doubt = F.interpolate(latent, self.shot.cameras.size)[0].expand_as(warps.knownness)
        return Footage(span.start, output, shown, warps.knownness, observed.colour, observed.coverage, doubt)

    def _finish(self, span: range, start: int, imagined: Imagined, warps: Warps) -> Tensor:
        cameras = self.shot.cameras[span]
        pictures = imagined.pictures
        observed, layered, shown, knownness = warps
        if isinstance(pictures, Tensor):
            frames = resize_images(pictures[span.start - start : span.stop - start], cameras.size)
            if self.model is None or not self.model.restore_detail:
                return frames
            return restore_detail(frames, shown, knownness, max(cameras.size[0] / pictures.shape[2], AUTOENCODER_BLUR))
        if (latest := imagined.world.imagined) is not self.world.imagined and latest is not None:
            with self.stopwatch("splat"):
                layered = overlay(observed, splat(latest, cameras))
        with self.stopwatch("in-betweens"):
            before = (span.start - start - 1) // STRIDE
            after_share = (torch.tensor(span, device=knownness.device) - start) / STRIDE - before
            frames = warp_keyframes(
                pictures.pair(before), torch.stack([1 - after_share, after_share], 1), cameras, shown
            )
            frames = restore_detail(frames, shown, knownness, cameras.size[0] / pictures.changes.shape[2])
            return soften_silhouettes(blend_rims(keep_imagined(frames, layered), layered), layered)


def _trust(conditioning: Conditioning, correction: Correction | None, first_new: int) -> Trust:
    trusted = (conditioning.evidence.trust[first_new:] >= CalendarSettings.trust_threshold).float()
    covered = trusted[0][conditioning.controls.coverage[0, first_new].mean(-1) == 1]
    doubted = 0 if correction is None else float(correction.doubted[first_new:].float().mean())
    return Trust(float(trusted.mean()), float(covered.mean()) if len(covered) else None, doubted)
