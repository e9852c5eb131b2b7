"""Frames as a codec reads them, and the warp as its decoder sees it."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry import Warp, from_nearness, tensor_record, to_nearness
from msd_geometry.render import HOLE_GRAY

Pixels = Float[Tensor, "frames 4 height width"]
"""Red, green, blue and nearness, all in [0, 1]."""


def to_pixels(
    colour: Float[Tensor, "frames 3 height width"], inverse_depth: Float[Tensor, "frames height width"]
) -> Pixels:
    return torch.cat([colour, to_nearness(inverse_depth)[:, None]], 1)


def from_pixels(pixels: Pixels) -> tuple[Float[Tensor, "frames 3 height width"], Float[Tensor, "frames height width"]]:
    return pixels[:, :3].clamp(0, 1), from_nearness(pixels[:, 3], 1e-4)


@tensor_record
class Guide:
    """In a hole, colour and nearness are mid-gray."""

    colour: Float[Tensor, "frames 3 height width"]
    nearness: Float[Tensor, "frames height width"]
    coverage: Float[Tensor, "frames height width"]
    knownness: Float[Tensor, "frames height width"]

    def __getitem__(self, frames: slice) -> "Guide":
        return self.map(lambda planes: planes[frames])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Guide":
        return Guide(*map(change, vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Guide"]) -> "Guide":
        return Guide(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def pixels(self) -> Pixels:
        return torch.cat([self.colour, self.nearness[:, None]], 1)


def make_guide(warp: Warp, knownness: Float[Tensor, "frames height width"]) -> Guide:
    nearness = torch.where(warp.coverage > 0, to_nearness(warp.inverse_depth), HOLE_GRAY)
    return Guide(warp.colour, nearness, warp.coverage, knownness)
