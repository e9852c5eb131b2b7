"""Training the small codec on crops of procedural clips."""

from collections.abc import Callable
from random import Random

import torch
import torch.nn.functional as F
from pydantic import JsonValue
from torch import Tensor

from msd_model import KeyframeCodec
from msd_model.codec import make_guide
from msd_model.conditioning import warp_window
from msd_model.model import mixed_precision
from msd_train.clips import ClipSettings, RecentScenes, film_clip
from msd_train.loop import Budget, optimise

CROP = 64
CROPS_PER_STEP = {"cpu": 24, "cuda": 256}
CROPS_PER_CLIP = 600
UNGUIDED_SHARE = 0.35


def train_codec(
    codec: KeyframeCodec, clips: ClipSettings, budget: Budget, save: Callable[[dict[str, JsonValue]], None]
) -> None:
    device = codec.device
    random = Random(budget.seed)
    generator = torch.Generator(device).manual_seed(budget.seed)
    batch = CROPS_PER_STEP[device.type]
    crop = min(CROP, *clips.size)

    def film(seed: str) -> Tensor:
        clip = film_clip(seed, clips, codec.layout, device)
        guide = make_guide(warp_window(clip.window, codec.layout))
        return torch.cat([clip.truth, guide], 1).half()

    scenes = RecentScenes(film, budget.seed, latest=96)

    def random_crop(frames: Tensor) -> Tensor:
        top, left = (random.randint(0, length - crop) for length in frames.shape[2:])
        patch = frames[random.randrange(len(frames)), :, top : top + crop, left : left + crop]
        return patch.flip(2) if random.random() < 0.5 else patch

    def loss_at(step: int, _progress: float) -> Tensor:
        seeds = random.choices(scenes.seeds(4 + step * batch / CROPS_PER_CLIP), k=batch)
        truth, guide = torch.stack([random_crop(scenes.filmed(seed)) for seed in seeds]).float().split([4, 6], 1)
        with mixed_precision(device):
            return codec_loss(codec, truth, guide, generator)

    codec.train()
    optimise(codec, loss_at, budget, lambda record: save(record | {"scenes": scenes.total}))
    codec.eval()


def codec_loss(codec: KeyframeCodec, truth: Tensor, guide: Tensor, generator: torch.Generator) -> Tensor:
    """Decode latents like those a sampler makes: noisy, and knowing little more than the memory where it covers."""
    unguided, doubt, noise_level = torch.rand(3, len(truth), 1, 1, 1, generator=generator, device=truth.device)
    guide = guide * (unguided > UNGUIDED_SHARE)
    with torch.no_grad():
        # Gray holes would skew the running statistics, which belong to true frames.
        was_training = codec.training
        anchor = codec.eval().encode(guide[:, :4])
        codec.train(was_training)
    covered = F.avg_pool2d(guide[:, 4:5], codec.layout.cell_pixels) ** 8
    latents = torch.lerp(codec.encode(truth), anchor, covered * (0.5 + doubt).clamp(max=1))
    noise = codec.channel_gain * torch.randn(latents.shape, generator=generator, device=truth.device)
    # The cell means keep less noise than the detail: they are what a sampler gets most nearly right.
    noise[:, :4] *= 0.3
    decoded = codec.decode(latents + noise * noise_level * (0.2 + 0.2 * covered), guide)
    return reconstruction_loss(decoded, truth)


def reconstruction_loss(decoded: Tensor, truth: Tensor) -> Tensor:
    error = (decoded - truth) * truth.new_tensor([1, 1, 1, 0.7])[:, None, None]
    loss = error.abs().mean() + 2 * error.square().mean()
    for axis in (2, 3):
        edges, true_edges = decoded[:, :3].diff(dim=axis), truth[:, :3].diff(dim=axis)
        # Matching the amount of detail, wherever exactly it lies, stops the decoder from averaging it away.
        energy_gap = F.avg_pool2d(edges.abs() - true_edges.abs(), 7)
        loss = loss + 0.25 * (edges - true_edges).abs().mean() + 0.4 * energy_gap.abs().mean()
    return loss
