"""Gradient-domain blending: the smooth offsets that make pieces meet each other and what is kept."""

import numpy as np
import torch
from jaxtyping import Float, Int64
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

HUE_WEIGHT = 2.5
"""Of a step in hue, beside one in shade."""
TAIL = 2.0
"""The power by which likeness falls. A Gaussian would leave middling steps as hard lines."""
SWEEPS, OVERRELAXATION = 80, 1.8


def level_pieces(
    pieces: Float[Tensor, "pieces cells channels"],
    labels: Int64[Tensor, "cells"],
    neighbours: Int64[Tensor, "cells 4"],
    anchored: Float[Tensor, "cells"],
    edge: float,
    reach: float,
) -> Float[Tensor, "cells channels"]:
    """What to add to each cell. The last piece is the canvas, which `anchored` cells are drawn to.

    An offset dies away over `reach` cells. A step much larger than `edge` is left as the edge of an object: spread out,
    it would be a haze.
    """
    cells = torch.arange(len(labels))
    others = torch.where(neighbours < 0, cells[:, None], neighbours)
    own = pieces[labels, cells]
    theirs = labels[others]
    steps = (pieces[theirs, cells[:, None]] - own[:, None] + own[others] - pieces[labels[:, None], others]) / 2
    links = likeness(steps, edge) * (neighbours >= 0)
    gap = pieces[-1] - own
    anchors = anchored * likeness(gap, edge)
    pull = (links[..., None] * steps).sum(1) + anchors[:, None] * gap
    stiffness = links.sum(1) + anchors + reach**-2
    arrays = (each.contiguous().numpy() for each in (pull / stiffness[:, None], links / stiffness[:, None], others))
    return torch.from_numpy(_relax(*arrays))


def likeness(steps: Tensor, edge: float) -> Tensor:
    """A change of shade is more often the light than another object, and a change of hue is not."""
    shade = steps.mean(-1, keepdim=True)
    return (1 + (shade + HUE_WEIGHT * (steps - shade)).square().mean(-1) / (TAIL * edge**2)) ** -TAIL


@njit(cache=True, nogil=True, fastmath=True)
def _relax(pull: NDArray[np.float32], links: NDArray[np.float32], others: NDArray[np.int64]) -> NDArray[np.float32]:
    offsets = np.zeros_like(pull)
    for _ in range(SWEEPS):
        for cell in range(len(pull)):
            for channel in range(pull.shape[1]):
                balanced = pull[cell, channel]
                for side in range(4):
                    balanced += links[cell, side] * offsets[others[cell, side], channel]
                offsets[cell, channel] += OVERRELAXATION * (balanced - offsets[cell, channel])
    return offsets
