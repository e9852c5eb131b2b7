"""Tuning the decoder on the transformer's own samples, so that it learns how far to believe them."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import JsonValue
from torch import Tensor

from msd_model import Model, build_conditioning
from msd_model.acceleration import mixed_precision
from msd_model.codecs import Guide
from msd_model.dit import from_tokens, to_tokens
from msd_schedule import denoise
from msd_train.clips import ClipSettings, ProceduralClip, RecentScenes, film_clip
from msd_train.codec_training import CROP, CROPS_PER_STEP, reconstruction_loss
from msd_train.loop import Budget, optimise

EXCERPT_LATENTS = 7
CROPS_PER_EXCERPT = 400
SAMPLING_STEPS = 12
SEEN_WEIGHT = 2.5
SMALL_ERROR = 2e-3
"""Crops with more squared error than this count by its root, or they would drown out the clean ones."""
RELEASE_LEVELS = (0.3, 0.65)


class Sampled(NamedTuple):
    latents: Tensor
    guide: Guide
    truth: Tensor
    steered: Tensor
    """1 on the unseen pixels that were steered to the truth. Other unseen pixels were free to differ from it."""


def tune_decoder(
    model: Model, clips: ClipSettings, budget: Budget, save: Callable[[dict[str, JsonValue]], None]
) -> None:
    codec = model.codec
    random = Random(budget.seed)
    batch = CROPS_PER_STEP[model.device.type]
    cell = codec.layout.cell_pixels
    crop = min(CROP, *clips.size) // cell

    def film(seed: str) -> Sampled:
        clip = film_clip(seed, clips, codec.layout, model.device)
        return sample_near_truth(model, clip, random)

    scenes = RecentScenes(film, budget.seed, latest=128)

    def random_crop(seed: str) -> Sampled:
        latents, guide, truth, steered = scenes.filmed(seed)
        frame = random.randrange(len(latents))
        top, left = (random.randint(0, length - crop) for length in latents.shape[2:])

        def cut(frames: Tensor, scale: int = cell) -> Tensor:
            return frames[[frame]].narrow(-2, top * scale, crop * scale).narrow(-1, left * scale, crop * scale)

        return Sampled(cut(latents, 1), guide.map(cut), cut(truth), cut(steered))

    def loss_at(step: int, _progress: float) -> Tensor:
        seeds = random.choices(scenes.seeds(1 + min(step, 12) + step * batch / CROPS_PER_EXCERPT), k=batch)
        latents, guides, truths, steered = zip(*map(random_crop, seeds), strict=True)
        crops = Sampled(torch.cat(latents), Guide.join(guides), torch.cat(truths), torch.cat(steered))
        with mixed_precision(model.device):
            decoded = codec.decode(crops.latents, crops.guide)
        return tuning_loss(decoded, crops)

    # The encoder takes no part in this loss, so it gets no gradient and no update.
    optimise(codec, loss_at, budget, lambda record: save(record | {"scenes": scenes.total}))


def tuning_loss(decoded: Tensor, sampled: Sampled) -> Tensor:
    """Seen pixels get a squared error, under which it pays to mend the warp's worst faults and not just copy it."""
    seen_error = ((decoded - sampled.truth) * sampled.guide.coverage[:, None]).square().mean((1, 2, 3))
    imagined = torch.lerp(sampled.truth, decoded, sampled.steered)
    return SEEN_WEIGHT * (seen_error + SMALL_ERROR).sqrt().mean() + reconstruction_loss(imagined, sampled.truth)


@torch.no_grad()
def sample_near_truth(model: Model, clip: ProceduralClip, random: Random) -> Sampled:
    """Sample an excerpt as usual, except that wholly unseen tokens head for the truth until σ is low.

    They end with the true layout and the transformer's own flaws, which the decoder can then learn to mend.
    """
    conditioning = build_conditioning(clip.window, model.codec)
    layout = model.codec.layout
    first = random.randint(0, max(0, len(clip.truth) - EXCERPT_LATENTS))
    span = slice(first, first + EXCERPT_LATENTS)
    controls = conditioning.controls.latent_frames(span)
    guide = conditioning.guide[span]
    truth = clip.truth[span]
    knownness, trust = conditioning.evidence.knownness[None, span], conditioning.evidence.trust[None, span]
    calendar = model.defaults.make_calendar(knownness, trust, SAMPLING_STEPS)
    target = to_tokens(model.codec.encode(truth))
    release = random.uniform(*RELEASE_LEVELS)
    unseen = controls.coverage.sum(-1) == 0
    generator = torch.Generator(model.device).manual_seed(random.getrandbits(63))
    noise = torch.randn(target.shape, generator=generator, device=model.device)

    with mixed_precision(model.device):
        context = model.dit.prepare(controls)

        def velocity(state: Tensor, sigma: Tensor) -> Tensor:
            steered = (unseen & (sigma > release))[..., None]
            return torch.where(steered, (state - target) / sigma[..., None], model.dit(state, sigma, context))

        tokens = denoise(velocity, calendar, controls.anchor, noise)
    steered_pixels = F.interpolate(unseen.float().transpose(0, 1), scale_factor=layout.token_pixels)
    return Sampled(from_tokens(tokens), guide, truth, steered_pixels)
