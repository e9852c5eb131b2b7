"""Training the small codec on crops of procedural clips."""

from collections.abc import Callable
from random import Random

import torch
import torch.nn.functional as F
from pydantic import JsonValue
from torch import Tensor

from msd_evidence import pixel_knownness
from msd_model import KeyframeCodec, warp_window
from msd_model.acceleration import mixed_precision
from msd_model.codecs import Guide, make_guide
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

    def film(seed: str) -> tuple[Tensor, Guide]:
        clip = film_clip(seed, clips, codec.layout, device)
        warp = warp_window(clip.window, codec.layout)
        return clip.truth.half(), make_guide(warp, pixel_knownness(warp)).map(Tensor.half)

    scenes = RecentScenes(film, budget.seed, latest=96)

    def random_crop(truth: Tensor, guide: Guide) -> tuple[Tensor, Guide]:
        top, left = (random.randint(0, length - crop) for length in truth.shape[2:])
        frame = random.randrange(len(truth))
        mirrored = random.random() < 0.5

        def cut(frames: Tensor) -> Tensor:
            patch = frames[frame : frame + 1, ..., top : top + crop, left : left + crop].float()
            return patch.flip(-1) if mirrored else patch

        return cut(truth), guide.map(cut)

    def loss_at(step: int, _progress: float) -> Tensor:
        seeds = random.choices(scenes.seeds(4 + step * batch / CROPS_PER_CLIP), k=batch)
        truths, guides = zip(*(random_crop(*scenes.filmed(seed)) for seed in seeds), strict=True)
        with mixed_precision(device):
            return codec_loss(codec, torch.cat(truths), Guide.join(guides), generator)

    codec.train()
    optimise(codec, loss_at, budget, lambda record: save(record | {"scenes": scenes.total}))
    codec.eval()


def codec_loss(codec: KeyframeCodec, truth: Tensor, guide: Guide, generator: torch.Generator) -> Tensor:
    """Decode latents like those a sampler makes: noisy, and knowing little more than the memory where it covers."""
    unguided, doubt, noise_level = torch.rand(3, len(truth), 1, 1, 1, generator=generator, device=truth.device)
    guided = unguided > UNGUIDED_SHARE
    guide = guide.map(lambda planes: planes * guided.view(-1, *[1] * (planes.ndim - 1)))
    with torch.no_grad():
        # Gray holes would skew the running statistics, which belong to true frames.
        was_training = codec.training
        anchor = codec.eval().encode(guide.pixels)
        codec.train(was_training)
    covered = F.avg_pool2d(guide.coverage[:, None], codec.layout.cell_pixels) ** 8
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
