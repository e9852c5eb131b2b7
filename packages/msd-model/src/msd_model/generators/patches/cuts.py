"""Which piece each cell is cut from: alpha-expansion, with seams where the pieces on both sides agree.

The seam's cost is that of Kwatra et al., "Graphcut Textures". The cuts are found by push-relabel.
"""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float32]
Labels = NDArray[np.int64]

SWEEPS = 2
SEAM_FLOOR = 0.06
"""What a seam costs even where it cannot be seen, which keeps pieces whole."""
_TINY = 1e-6


def neighbours_within(region: Bool[Tensor, "rows columns"]) -> Int64[Tensor, "cells 4"]:
    """Left, right, above and below, counted among the region's cells, or -1 for none."""
    index = F.pad(torch.where(region, region.flatten().cumsum(0).view_as(region) - 1, -1), (1, 1, 1, 1), value=-1)
    return torch.stack([index[1:-1, :-2], index[1:-1, 2:], index[:-2, 1:-1], index[2:, 1:-1]], -1)[region]


def cut_pieces(
    pieces: Float[Tensor, "pieces cells channels"],
    cost: Float[Tensor, "pieces cells"],
    neighbours: Int64[Tensor, "cells 4"],
) -> Int64[Tensor, "cells"]:
    """A seam costs the distance between its two pieces, in the cells on both sides of it."""
    return torch.from_numpy(_expand(*(each.contiguous().numpy() for each in (pieces, cost, neighbours))))


@njit(cache=True, nogil=True)
def _expand(pieces: Array, cost: Array, neighbours: Labels) -> Labels:
    labels = np.full(cost.shape[1], cost.sum(1).argmin())
    for _ in range(SWEEPS):
        for piece in range(len(pieces)):
            excess, capacity = _expansion_graph(pieces, cost, neighbours, labels, piece)
            labels[_sink_side(excess, capacity, neighbours)] = piece
    return labels


@njit(nogil=True, inline="always")
def _disagreement(pieces: Array, first: int, second: int, cell: int) -> float:
    if first == second:
        return 0.0
    total = 0.0
    for channel in range(pieces.shape[2]):
        total += (pieces[first, cell, channel] - pieces[second, cell, channel]) ** 2
    return float(np.sqrt(total)) + SEAM_FLOOR


@njit(nogil=True)
def _expansion_graph(pieces: Array, cost: Array, neighbours: Labels, labels: Labels, piece: int) -> tuple[Array, Array]:
    """Cells on the sink's side of its least cut take `piece`. A negative excess is an edge to the sink."""
    excess = np.zeros(len(labels), np.float32)
    capacity = np.zeros((len(labels), 4), np.float32)
    change = np.empty(len(labels), np.float32)
    for cell, label in enumerate(labels):
        change[cell] = _disagreement(pieces, label, piece, cell)
        excess[cell] = cost[piece, cell] - cost[label, cell]
    for cell, label in enumerate(labels):
        for side in (1, 3):
            other = neighbours[cell, side]
            if other < 0:
                continue
            theirs = labels[other]
            if theirs == label:
                capacity[cell, side] = capacity[other, side ^ 1] = change[cell] + change[other]
                continue
            neither = _disagreement(pieces, label, theirs, cell) + _disagreement(pieces, label, theirs, other)
            only_other = change[cell] + _disagreement(pieces, label, piece, other)
            only_this = change[other] + _disagreement(pieces, theirs, piece, cell)
            excess[cell] += only_this - neither
            excess[other] -= only_this
            capacity[cell, side] = max(only_other + only_this - neither, 0)
    return excess, capacity


@njit(nogil=True)
def _sink_side(excess: Array, capacity: Array, neighbours: Labels) -> NDArray[np.bool_]:
    """Sweep the excess downhill from the furthest cells, and measure the heights anew, until none can drain."""
    count = len(excess)
    height, order = np.empty(count, np.int64), np.empty(count, np.int64)
    while True:
        reached = _measure_heights(excess, capacity, neighbours, height, order)
        drained = True
        for cell in order[:reached][::-1]:
            if excess[cell] <= _TINY:
                continue
            drained = False
            for side in range(4):
                other = neighbours[cell, side]
                if capacity[cell, side] > _TINY and height[other] < height[cell]:
                    flow = min(excess[cell], capacity[cell, side])
                    capacity[cell, side] -= flow
                    capacity[other, side ^ 1] += flow
                    excess[cell] -= flow
                    excess[other] += flow
        if drained:
            return height < count


@njit(nogil=True)
def _measure_heights(excess: Array, capacity: Array, neighbours: Labels, height: Labels, order: Labels) -> int:
    """Each cell's steps to the sink, breadth first. Returns how many reach it; `order` lists them, nearest first."""
    count = len(excess)
    reached = 0
    for cell in range(count):
        height[cell] = count
        if excess[cell] < -_TINY:
            height[cell] = 0
            order[reached] = cell
            reached += 1
    done = 0
    while done < reached:
        cell = order[done]
        done += 1
        for side in range(4):
            other = neighbours[cell, side]
            if other >= 0 and height[other] == count and capacity[other, side ^ 1] > _TINY:
                height[other] = height[cell] + 1
                order[reached] = other
                reached += 1
    return reached
