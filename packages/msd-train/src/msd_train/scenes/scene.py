"""A scene as tensors, ready to ray-cast."""

from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor

from msd_geometry import Cameras, Size, tensor_record
from msd_train.scenes.flights import fly
from msd_train.scenes.layouts import Layout, build_open_air, furnish_room
from msd_train.scenes.seeding import SeededRandom
from msd_train.scenes.textures import blur_levels, fractal_noise

_ROUND_AXES = {"box": (0.0, 0.0, 0.0), "cylinder": (1.0, 1.0, 0.0), "ball": (1.0, 1.0, 1.0)}


@tensor_record
class ProceduralScene:
    """Each solid is the unit cube, cut by the unit sphere along its `round_axes`, then scaled, turned and moved."""

    cameras: Cameras
    centre: Float[Tensor, "solids 3"]
    half_size: Float[Tensor, "solids 3"]
    world_from_solid: Float[Tensor, "solids 3 3"]
    round_axes: Float[Tensor, "solids 3"]
    texture: Int64[Tensor, "solids"]
    period: Float[Tensor, "solids"]
    tint: Float[Tensor, "solids 3"]
    atlas: Float[Tensor, "3 levels textures side side"]
    """The last texture is the sky. Each has a one-texel border that wraps round."""
    lamp: Float[Tensor, "3"]
    ambient: float
    horizon: Float[Tensor, "3"]


def make_scene(
    seed: str, frames: int, size: Size, device: torch.device, open_air: bool | None = None
) -> ProceduralScene:
    """A scene and a camera path through it. Three in ten are in the open air, unless `open_air` says which."""
    rng = SeededRandom(seed)
    drawn_open_air = rng.chance(0.3)
    open_air = drawn_open_air if open_air is None else open_air
    reach = rng.uniform(1.5, 7) if open_air else rng.uniform(0.5, 1.7)
    cameras = fly(rng, frames, size, reach)
    layout = Layout(rng, cameras.centres)
    (build_open_air if open_air else furnish_room)(layout, reach)
    spread, lamp_height = (150, 120) if open_air else (reach, 2.3)
    lamp = torch.tensor([rng.uniform(-spread, spread), rng.uniform(-spread, spread), lamp_height])

    blue = torch.tensor([0.3, 0.52, 0.88]).lerp(torch.tensor(0.85), rng.random() ** 2)[:, None, None]
    # A camera exposed for the ground often clips the sky.
    blue = blue * rng.choice([1, 1, 1.25, 1.6])
    sky = blue.lerp(torch.tensor(0.97), torch.sigmoid(2 * fractal_noise(rng, 1.7) - rng.uniform(0, 5)))
    levels = blur_levels(torch.stack([*layout.textures, sky]).clamp(0, 1))
    atlas = F.pad(levels, (1, 1, 1, 1, 0, 0), mode="circular").permute(1, 2, 0, 3, 4).contiguous()

    centre, half_size, yaw, shapes, materials = zip(*layout.solids, strict=True)
    cos = torch.tensor(yaw).cos()
    sin = torch.tensor(yaw).sin()
    zero = torch.zeros_like(cos)
    rotation = torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1).unflatten(1, (3, 3))
    light = rng.uniform(0.85, 1.3) * (1 + 0.04 * rng.normal(3))
    return ProceduralScene(
        cameras=cameras,
        centre=torch.tensor(centre, device=device),
        half_size=torch.tensor(half_size, device=device),
        world_from_solid=rotation.to(device),
        round_axes=torch.tensor([_ROUND_AXES[shape] for shape in shapes], device=device),
        texture=torch.tensor([material.texture for material in materials], device=device),
        period=torch.tensor([material.period for material in materials], device=device),
        tint=(light * (0.1 * rng.normal(len(yaw), 1)).exp()).to(device),
        atlas=atlas.to(device),
        lamp=lamp.to(device),
        ambient=rng.uniform(0.4, 0.7),
        horizon=(0.85 * light).to(device),
    )


def scene_seed(split: Literal["train", "held-out"], run_seed: int, index: int) -> str:
    """The split is part of the seed, so no training run can meet a held-out scene."""
    return f"{split}/{run_seed}/{index}"
