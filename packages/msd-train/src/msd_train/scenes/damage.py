"""What real captures get wrong: depth, poses and exposure."""

from dataclasses import replace

import torch
from torch import Tensor

from msd_geometry import UNCONFIRMED, Views, scene_depth
from msd_geometry.images import blur_images, pixel_centres, sample_images
from msd_train.scenes.raycast import SKY_DEPTH
from msd_train.scenes.seeding import SeededRandom


def damage_views(views: Views, seed: str) -> Views:
    """Damage of a severity that the seed chooses; about one seed in seven leaves the views nearly clean."""
    rng = SeededRandom(f"{seed}/damage")
    count = len(views.cameras)
    size = views.cameras.size
    device = views.depth.device
    severity = 0.05 if rng.chance(0.15) else rng.uniform(0.2, 1)

    inverse = 1 / views.depth
    softened = blur_images(inverse[:, None], 1.0)[:, 0]
    silhouette = (softened - inverse).abs() > 0.03 * softened
    if rng.chance(0.3):
        inverse = softened
    elif rng.chance(0.8):
        # A depth sensor's silhouettes are ragged, and lie a little beside the colour camera's.
        slip = 1.2 * rng.normal(2, 1, 1) + 0.8 * rng.smooth_noise(2 * count, size, 60).unflatten(0, (count, 2))
        inverse = sample_images(inverse[:, None], (pixel_centres(size) + severity * slip).to(device), "nearest")[:, 0]
    error = 0.012 * rng.smooth_noise(count, size, 5) + 0.003 * rng.smooth_noise(count, size, 40)
    if rng.chance(0.3):
        blobs = rng.smooth_noise(count, size, 14)
        error += 0.5 * blobs.sign() * (blobs.abs() - 2.1).clamp(0, 0.5)
    depth = (severity * error).exp().to(device) / inverse

    if rng.chance(0.5):
        missing = (rng.smooth_noise(count, size, rng.randint(6, 24)) > 2.6 - 1.5 * severity).to(device) | silhouette
        depth = depth.masked_fill(missing | (rng.chance(0.3) & (views.depth >= SKY_DEPTH)), 0)
        if not depth.any():
            depth = 1 / inverse

    # Errors pile up backwards in time, so the last observed view agrees best with the future.
    drift = rng.normal(count, 9).cumsum(0).flip(0) * severity
    twist = torch.zeros(count, 4, 4, dtype=torch.float64)
    twist[:, [0, 0, 1], [1, 2, 2]] = 0.001 * drift[:, :3].double()
    twist = twist - twist.mT
    twist[:, :3, 3] = 0.002 * drift[:, 3:6]
    cameras = replace(views.cameras, world_from_camera=views.cameras.world_from_camera @ twist.matrix_exp())
    gain = (0.03 * drift[:, 6:7] + 0.006 * drift[:, 6:]).exp().to(device)
    damaged = Views(cameras, (views.images * gain[..., None, None]).clamp(0, 1), depth)
    return _as_from_stereo(damaged, views.depth >= SKY_DEPTH, rng) if rng.chance(0.45) else damaged


def _as_from_stereo(views: Views, sky: Tensor, rng: SeededRandom) -> Views:
    """Stereo leaves the sky, silhouettes and patches unconfirmed. As the camera moves, they become holes."""
    count = len(views.cameras)
    size = views.cameras.size
    device = views.depth.device
    # Neighbouring views fail in much the same places.
    patches = rng.smooth_noise(1, size, rng.randint(4, 30)) + 0.5 * rng.smooth_noise(count, size, 40)
    inverse = torch.where(views.depth > 0, 1 / views.depth, 0)
    softened = blur_images(inverse[:, None], 2.0)[:, 0]
    unconfirmed = (patches > rng.uniform(-0.3, 1.5)).to(device) | ((softened - inverse).abs() > 0.1 * softened)
    error = torch.where(sky, 0.05, torch.where(unconfirmed, rng.choice([0.05, 0.15, 0.15]), rng.uniform(0.01, 0.05)))
    farthest = rng.log_uniform(8, 200) * scene_depth(views.depth)
    depth = views.depth.clamp(max=farthest) * (0.4 * error * rng.smooth_noise(count, size, 20).to(device)).exp()
    return replace(views, depth=depth, confidence=torch.where(unconfirmed | sky, UNCONFIRMED, 1.0), depth_error=error)
