"""Training the transformer on procedural scenes."""

from collections.abc import Callable
from random import Random

import torch
from pydantic import JsonValue
from torch import Tensor

from msd_model import DiT, DiTConfig, KeyframeCodec, Model, SamplingDefaults
from msd_model.model import mixed_precision
from msd_train.clips import RollingPool, film_clip, scene_seed
from msd_train.experiments import Experiment
from msd_train.loop import Budget, optimise
from msd_train.objective import EncodedClip, anchored_loss, encode_clip

LATENTS_PER_STEP = {"cpu": 42, "cuda": 252}
USES_PER_CLIP = 6
CPU_EXCERPTS = ((0.0, 1 / 7), (0.35, 1 / 3), (0.7, 1.0))
"""From this progress on, batches may hold excerpts of this share of a clip.

Attention's cost grows with length, so a CPU learns single frames on short excerpts before it meets whole clips.
"""


def new_model(experiment: Experiment, codec: KeyframeCodec, seed: int, size: DiTConfig | None = None) -> Model:
    """An untrained model with the inputs that the experiment asks for, on the codec's device."""
    inputs = {"warp": experiment.warp, "rays": experiment.rays, "memory_prior": experiment.warp}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        dit = DiT((size or DiTConfig()).model_copy(update=inputs))
    height, width = experiment.clips.size
    defaults = SamplingDefaults(calendar=experiment.calendars[0], pixels=height * width)
    return Model(codec, dit.to(codec.device), defaults)


def train_model(
    model: Model, experiment: Experiment, budget: Budget, save: Callable[[dict[str, JsonValue]], None]
) -> None:
    device, random = model.device, Random(budget.seed)
    latents = len(model.codec.layout.latent_frames(experiment.clips.frames))
    latents_per_step = LATENTS_PER_STEP[device.type]
    excerpts = CPU_EXCERPTS if device.type == "cpu" else ((0.0, 1.0),)

    def film(index: int) -> EncodedClip:
        clip = film_clip(scene_seed("train", budget.seed, index), experiment.clips, model.codec.layout, device)
        return encode_clip(clip, model.codec)

    pool = RollingPool(film, capacity=192)

    def loss_at(step: int, progress: float) -> Tensor:
        # The first steps film extra scenes, or the few that exist would be used far more than their share.
        pool.grow_to(2 + min(step, 32) + step * latents_per_step / (latents * USES_PER_CLIP))
        length = max(1, round(latents * random.choice([share for start, share in excerpts if start <= progress])))
        shape = random.choice(pool.items).truth.shape
        alike = [clip for clip in pool.items if clip.truth.shape == shape]
        batch = []
        for clip in random.choices(alike, k=max(1, latents_per_step // length)):
            first = random.randint(0, latents - length)
            batch.append(clip.latent_frames(slice(first, first + length)))
        with mixed_precision(device):
            return anchored_loss(model, batch, experiment, random)

    if device.type == "cuda":
        model.dit.compile_blocks()
    optimise(
        model.dit,
        loss_at,
        budget,
        lambda record: save(record | {"scenes": pool.made}),
        is_hidden=lambda name: name.startswith("blocks."),
    )
