"""Tiling textures. Each is [3, SIDE, SIDE] in [0, 1]."""

import torch
from torch import Tensor

from msd_train.scenes.seeding import SeededRandom

SIDE = 128
LEVELS = 6

_ACROSS = ((torch.arange(SIDE) + 0.5) / SIDE).expand(SIDE, SIDE)
_DOWN = _ACROSS.T
_FREQUENCY_DOWN = torch.fft.fftfreq(SIDE)[:, None]
_FREQUENCY_ACROSS = torch.fft.rfftfreq(SIDE)


def fractal_noise(rng: SeededRandom, falloff: float, stretch: float = 1) -> Tensor:
    """Unit-variance noise whose amplitude falls as frequency^-falloff."""
    frequency = torch.hypot(_FREQUENCY_DOWN * stretch, _FREQUENCY_ACROSS).clamp(min=1.5 / SIDE)
    noise: Tensor = torch.fft.irfft2(torch.fft.rfft2(rng.normal(SIDE, SIDE)) / frequency**falloff)
    return (noise - noise.mean()) / noise.std()


def paint(rng: SeededRandom) -> Tensor:
    return rng.colour()[:, None, None] * (1 + rng.uniform(0.01, 0.05) * fractal_noise(rng, 1.2))


def rough(rng: SeededRandom, colour: Tensor | None = None) -> Tensor:
    """Stone, carpet, soil or leaves."""
    colour = rng.colour() if colour is None else colour
    patches = rng.uniform(0, 0.4) * torch.sigmoid(3 * fractal_noise(rng, 1.6) - 1)
    grain = (rng.uniform(0.08, 0.35) * fractal_noise(rng, rng.uniform(0.7, 1.3))).exp()
    return torch.lerp(colour[:, None, None], rng.colour()[:, None, None], patches) * grain


def planks(rng: SeededRandom) -> Tensor:
    count = rng.choice([2, 4, 6, 8, 16])
    shade = 1 + rng.uniform(0.03, 0.2) * rng.normal(count)[(_ACROSS * count).long()]
    grain = 1 + rng.uniform(0.04, 0.16) * fractal_noise(rng, 0.9, stretch=10)
    gaps = 1 - rng.uniform(0, 0.6) * (_ACROSS * count % 1 < count / SIDE)
    texture = rng.colour()[:, None, None] * shade * grain * gaps
    return texture.mT if rng.chance(0.5) else texture


def tiles(rng: SeededRandom) -> Tensor:
    """Tiles, or bricks when alternate rows are staggered."""
    columns = rng.choice([2, 4, 8])
    staggered = rng.chance(0.4)
    rows = columns * (1 + staggered)
    y = _DOWN * rows
    x = (_ACROSS * columns + 0.5 * staggered * y.floor()) % columns
    shade = 1 + rng.uniform(0.02, 0.18) * rng.normal(rows, columns)[y.long(), x.long()]
    joint = rng.uniform(1, 2.5) / SIDE
    grout = (x % 1 < joint * columns) | (y % 1 < joint * rows)
    return torch.where(grout, rng.colour()[:, None, None], paint(rng) * shade)


def panels(rng: SeededRandom) -> Tensor:
    """Doors with handles, or windows."""
    x = _ACROSS * rng.choice([1, 2, 3]) % 1
    y = _DOWN * rng.choice([1, 2]) % 1
    texture = paint(rng) * (1 - 0.6 * ((x < 0.025) | (y < 0.02)))
    half_height = rng.uniform(0.15, 0.35) if rng.chance(0.5) else 0.02
    inset = ((x - 0.5).abs() < rng.uniform(0.15, 0.38)) & ((y - 0.6).abs() < half_height)
    return torch.where(inset, paint(rng) * (1 + 0.1 * fractal_noise(rng, 2)), texture)


def collage(rng: SeededRandom) -> Tensor:
    """Overlapping shapes of every size, some with lines of print: posters, covers and clutter."""
    texture = paint(rng)
    palette = [rng.colour() for _ in range(rng.randint(3, 6))]
    print_marks = 1 - 0.6 * ((_DOWN * 24 % 1 < 0.45) & (fractal_noise(rng, 0.5) > -0.4))
    for side in sorted((rng.log_uniform(4, 64) for _ in range(rng.randint(8, 45))), reverse=True):
        height, width = (min(SIDE, max(2, round(side * rng.log_uniform(0.5, 2)))) for _ in range(2))
        top, left = rng.randint(0, SIDE - height), rng.randint(0, SIDE - width)
        patch = rng.choice(palette)[:, None, None] * rng.uniform(0.6, 1.3)
        area = texture[:, top : top + height, left : left + width]
        if rng.chance(0.25):
            radius = torch.hypot(torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width))
            patch = torch.where(radius < 1, patch, area)
        elif rng.chance(0.3):
            patch = patch * print_marks[:height, :width]
        area.copy_(patch)
    return texture


def blur_levels(textures: Tensor) -> Tensor:
    """[textures, 3, LEVELS, SIDE, SIDE], each level twice as blurred as the last, for distant surfaces."""
    sigma = 0.45 * 2.0 ** torch.arange(LEVELS)[:, None, None]
    response = (-2 * (torch.pi * sigma * torch.hypot(_FREQUENCY_DOWN, _FREQUENCY_ACROSS)) ** 2).exp()
    levels: Tensor = torch.fft.irfft2(torch.fft.rfft2(textures.clamp(0, 1))[:, :, None] * response)
    return levels
