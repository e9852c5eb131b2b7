"""Camera paths through a scene whose z axis points up: slow and fast, steady and shaky."""

import math

import torch
from torch import Tensor

from msd_geometry import Cameras, Size
from msd_train.scenes.seeding import SeededRandom


def fly(rng: SeededRandom, frames: int, size: Size, reach: float) -> Cameras:
    """A pan, a walk or an orbit that stays within `reach` metres of the vertical axis."""
    time = torch.arange(frames, dtype=torch.float64)

    def sway(amplitude: float, shortest_period: float = 50, longest_period: float = 200) -> Tensor:
        periods = (rng.log_uniform(shortest_period, longest_period) for _ in range(2))
        first, second = (torch.sin(math.tau * (time / period + rng.random())) for period in periods)
        return amplitude * (first + second) / 2

    heading = rng.uniform(0, math.tau)
    style = rng.choices(["pan", "walk", "orbit"], [5, 3, 2])[0]
    turn = rng.choice([-1, 1]) * time
    pitch = rng.uniform(-0.5, 0.05) + sway(rng.uniform(0.03, 0.3))
    if style == "pan":
        yaw = heading + rng.uniform(0, 0.02) * turn + sway(rng.uniform(0.2, 1.1))
        x, y = (sway(0.7 * reach * rng.uniform(0.2, 1)) for _ in range(2))
    elif style == "walk":
        along = reach * rng.uniform(0.4, 1) * torch.linspace(-1, 1, frames)
        x = along * math.cos(heading)
        y = along * math.sin(heading)
        yaw = heading + rng.choice([0, 0, 0, 1.6, -1.6, math.pi]) + sway(rng.uniform(0.05, 0.8))
        pitch = pitch / 2
    else:
        yaw = heading + rng.uniform(0.006, 0.035) * turn
        radius = min(reach, 4) * rng.uniform(0.6, 1)
        x = -radius * yaw.cos()
        y = -radius * yaw.sin()
    shake = rng.choice([0, 0.004, 0.02])
    yaw, pitch = yaw + sway(shake, 4, 14), pitch + sway(shake, 4, 14)
    roll = sway(rng.choice([0.01, 0.05, 0.25])) + sway(shake, 4, 14)
    height = rng.uniform(1.25, 1.75) + sway(0.15) + sway(shake, 6, 14)

    forward = torch.stack([yaw.cos() * pitch.cos(), yaw.sin() * pitch.cos(), pitch.sin()], 1)
    level = torch.stack([yaw.sin(), -yaw.cos(), 0 * yaw], 1)
    right = level * roll.cos()[:, None] + forward.cross(level, dim=1) * roll.sin()[:, None]
    poses = torch.eye(4, dtype=torch.float64).repeat(frames, 1, 1)
    poses[:, :3] = torch.stack([right, forward.cross(right, dim=1), forward, torch.stack([x, y, height], 1)], 2)
    focal = max(size) * rng.uniform(0.55, 1.05)
    return Cameras(poses, poses.new_tensor([focal, focal, size[1] / 2, size[0] / 2]).repeat(frames, 1), size)
