"""Knownness: how well the memory knows a place, from geometry alone."""

from jaxtyping import Float
from torch import Tensor

from msd_geometry import Warp

FREE_MAGNIFICATION = 1.5
"""A surface can be shown this much larger than it was seen before it counts as less known."""


def pixel_knownness(warp: Warp) -> Float[Tensor, "frames height width"]:
    """Coverage × depth confidence × view quality, in [0, 1].

    Quality is (1 + cos θ) / 2 for a surface seen θ away from its source view, and falls in proportion to magnification.
    """
    angle = (1 + warp.view_cosine) / 2
    detail = FREE_MAGNIFICATION / warp.magnification.clamp(min=FREE_MAGNIFICATION)
    return (warp.coverage * warp.confidence * angle * detail).clamp(0, 1)
