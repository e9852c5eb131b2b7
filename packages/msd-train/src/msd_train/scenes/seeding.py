"""The source of every random choice in a scene, independent of the device and of global state."""

import colorsys
import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor


class SeededRandom(Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(63))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def smooth_noise(self, count: int, size: tuple[int, int], cells: int) -> Tensor:
        """Images [count, height, width] of about unit variance, with `cells` features across."""
        return F.interpolate(self.normal(1, count, cells, cells), size, mode="bicubic")[0]

    def colour(self) -> Tensor:
        """Mostly the whites, grays, creams and browns of built places, sometimes vivid."""
        if self.chance(0.22):
            return self.choice([0.07, 0.9, 0.97]) + 0.015 * self.normal(3)
        hue = self.gauss(0.09, 0.04) % 1 if self.chance(0.5) else self.random()
        saturation = self.choice([0.08, 0.2, 0.5, 0.95]) * self.uniform(0.4, 1)
        return torch.tensor(colorsys.hsv_to_rgb(hue, saturation, self.uniform(0.02, 1) ** 0.6))
