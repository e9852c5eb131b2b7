"""What real captures get wrong: depth, poses and exposure."""

from dataclasses import replace

import torch
from torch import Tensor

from msd_geometry import Views
from msd_geometry.images import blur_images, pixel_centres, sample_images
from msd_geometry.views import UNCONFIRMED, scene_depth
from msd_train.scenes.dice import Dice
from msd_train.scenes.raycast import SKY_DEPTH


def damage_views(views: Views, seed: str) -> Views:
    """Damage of a severity that the seed chooses; about one seed in seven leaves the views nearly clean."""
    dice = Dice(f"{seed}/damage")
    count = len(views.cameras)
    size = views.cameras.size
    device = views.depth.device
    severity = 0.05 if dice.chance(0.15) else dice.uniform(0.2, 1)

    inverse = 1 / views.depth
    softened = blur_images(inverse[:, None], 1.0)[:, 0]
    silhouette = (softened - inverse).abs() > 0.03 * softened
    if dice.chance(0.3):
        inverse = softened
    elif dice.chance(0.8):
        # A depth sensor's silhouettes are ragged, and lie a little beside the colour camera's.
        slip = 1.2 * dice.normal(2, 1, 1) + 0.8 * dice.smooth_noise(2 * count, size, 60).unflatten(0, (count, 2))
        inverse = sample_images(inverse[:, None], (pixel_centres(size) + severity * slip).to(device), "nearest")[:, 0]
    error = 0.012 * dice.smooth_noise(count, size, 5) + 0.003 * dice.smooth_noise(count, size, 40)
    if dice.chance(0.3):
        blobs = dice.smooth_noise(count, size, 14)
        error += 0.5 * blobs.sign() * (blobs.abs() - 2.1).clamp(0, 0.5)
    depth = (severity * error).exp().to(device) / inverse

    if dice.chance(0.5):
        missing = (dice.smooth_noise(count, size, dice.randint(6, 24)) > 2.6 - 1.5 * severity).to(device) | silhouette
        depth = depth.masked_fill(missing | (dice.chance(0.3) & (views.depth >= SKY_DEPTH)), 0)
        if not depth.any():
            depth = 1 / inverse

    # Errors pile up backwards in time, so the last observed view agrees best with the future.
    drift = dice.normal(count, 9).cumsum(0).flip(0) * severity
    twist = torch.zeros(count, 4, 4, dtype=torch.float64)
    twist[:, [0, 0, 1], [1, 2, 2]] = 0.001 * drift[:, :3].double()
    twist = twist - twist.mT
    twist[:, :3, 3] = 0.002 * drift[:, 3:6]
    cameras = replace(views.cameras, world_from_camera=views.cameras.world_from_camera @ twist.matrix_exp())
    gain = (0.03 * drift[:, 6:7] + 0.006 * drift[:, 6:]).exp().to(device)
    damaged = Views(cameras, (views.images * gain[..., None, None]).clamp(0, 1), depth)
    return _as_from_stereo(damaged, views.depth >= SKY_DEPTH, dice) if dice.chance(0.45) else damaged


def _as_from_stereo(views: Views, sky: Tensor, dice: Dice) -> Views:
    """Stereo leaves the sky, silhouettes and patches unconfirmed. As the camera moves, they become holes."""
    count = len(views.cameras)
    size = views.cameras.size
    device = views.depth.device
    # Neighbouring views fail in much the same places.
    patches = dice.smooth_noise(1, size, dice.randint(4, 30)) + 0.5 * dice.smooth_noise(count, size, 40)
    inverse = torch.where(views.depth > 0, 1 / views.depth, 0)
    softened = blur_images(inverse[:, None], 2.0)[:, 0]
    unconfirmed = (patches > dice.uniform(-0.3, 1.5)).to(device) | ((softened - inverse).abs() > 0.1 * softened)
    error = torch.where(sky, 0.05, torch.where(unconfirmed, dice.choice([0.05, 0.15, 0.15]), dice.uniform(0.01, 0.05)))
    farthest = dice.log_uniform(8, 200) * scene_depth(views.depth)
    depth = views.depth.clamp(max=farthest) * (0.4 * error * dice.smooth_noise(count, size, 20).to(device)).exp()
    return replace(views, depth=depth, confidence=torch.where(unconfirmed | sky, UNCONFIRMED, 1.0), depth_error=error)
