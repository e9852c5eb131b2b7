"""The method, stage by stage: from a shot to its frames, a few at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm import tqdm

from msd.inbetween import restore_detail, warp_keyframes
from msd.runtime import Stopwatch
from msd.shot import Shot
from msd_evidence import Evidence, pixel_knownness
from msd_geometry import Memory, Views, splat, tensor_record
from msd_model import Model, SamplerSettings, Window, build_conditioning, sample_keyframes

PREVIEW_BATCH = 4


@tensor_record
class Footage:
    """Consecutive frames at the output's size, from frame `first` on."""

    first: int
    output: Float[Tensor, "frames 3 height width"]
    warp: Float[Tensor, "frames 3 height width"]
    coverage: Float[Tensor, "frames height width"]
    knownness: Float[Tensor, "frames height width"]

    @property
    def span(self) -> range:
        return range(self.first, self.first + len(self.output))


@dataclass(frozen=True)
class Imagined:
    """The model's keyframes, one every `stride` frames, and the evidence that it worked from."""

    keyframes: Views
    stride: int
    evidence: Evidence
    token_coverage: Float[Tensor, "latents rows columns"]


def imagine(shot: Shot, memory: Memory, model: Model, sampler: SamplerSettings, stopwatch: Stopwatch) -> Imagined:
    layout, last = model.codec.layout, len(shot.cameras) - 1
    padded = [min(frame, last) for frame in range(layout.padded_length(last + 1))]
    cameras = shot.cameras[padded].resized(model.working_size(shot.cameras.size))
    with stopwatch("conditioning"):
        conditioning = build_conditioning(Window(memory, cameras, shot.opening), model.codec)
    with stopwatch("sampling"), tqdm(total=sampler.steps, desc="sampling", unit="step") as bar:
        keyframes = sample_keyframes(model, conditioning, sampler, lambda _: bar.update())
    depth = memory.scene_depth / keyframes.inverse_depth
    views = Views(cameras[layout.latent_frames(len(cameras))], keyframes.colour, depth)
    return Imagined(views, layout.frame_stride, conditioning.evidence, conditioning.controls.coverage[0].mean(-1))


def film(shot: Shot, memory: Memory, imagined: Imagined | None, stopwatch: Stopwatch) -> Iterator[Footage]:
    """The opening as it was observed, then the new frames. With nothing imagined, those are the warp itself."""
    for frame, image in enumerate(shot.opening.split(1)):
        known = torch.ones_like(image[:, 0])
        yield Footage(frame, image, image, known, known)
    stride, first = imagined.stride if imagined else PREVIEW_BATCH, len(shot.opening)
    while first < len(shot.cameras):
        before = (first - 1) // stride
        span = range(first, min((before + 1) * stride + 1, len(shot.cameras)))
        cameras = shot.cameras[span]
        with stopwatch("splat"):
            warp = splat(memory, cameras)
            output, knownness = warp.colour, pixel_knownness(warp)
        if imagined is not None:
            with stopwatch("in-betweens"):
                after_share = torch.tensor(span, device=output.device) / stride - before
                shares = torch.stack([1 - after_share, after_share], 1)
                frames = warp_keyframes(imagined.keyframes[[before, before + 1]], shares, cameras, warp)
                output = restore_detail(frames, warp, knownness, cameras.size[0] / imagined.keyframes.cameras.size[0])
        yield Footage(first, output, warp.colour, warp.coverage, knownness)
        first = span.stop
