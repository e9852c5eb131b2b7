"""`raster.rasterise` as a numba kernel, which never builds the list of point and pixel pairs."""

import math

import numpy as np
import torch
from jaxtyping import Float
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.raster import BOX_MARGIN, DEPTH_TOLERANCE, LARGEST_BOX, Splats

Array = NDArray[np.float32]


def rasterise_cpu(
    splats: Splats, weight: Float[Tensor, "points"], camera: Cameras, near: float
) -> Float[Tensor, "height width sums"]:
    sums = torch.zeros(*camera.size, splats.values.shape[1] + 2)
    # numba's disk cache would freeze another module's constants, so they are passed in.
    limits = torch.tensor([near, BOX_MARGIN, LARGEST_BOX, 1 + DEPTH_TOLERANCE])
    inputs = (*splats, weight, camera.camera_from_world[0], camera.intrinsics[0], limits, sums)
    _rasterise(*(tensor.float().contiguous().numpy() for tensor in inputs))
    return sums


@njit(inline="always")
def _span(centre: float, radius: float, pixels: int) -> tuple[int, int]:
    return max(math.ceil(centre - radius - 0.5), 0), min(math.floor(centre + radius - 0.5) + 1, pixels)


@njit(inline="always")
def _dot(pose: Array, row: int, vector: Array) -> np.float32:
    return np.float32(pose[row, 0] * vector[0] + pose[row, 1] * vector[1] + pose[row, 2] * vector[2])


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "reassoc"})
def _rasterise(
    position: Array,
    footprint: Array,
    values: Array,
    setback: Array,
    weight: Array,
    pose: Array,
    intrinsics: Array,
    limits: Array,
    sums: Array,
) -> None:
    height, width, channels = sums.shape[0], sums.shape[1], values.shape[1]
    fx, fy, cx, cy = intrinsics
    near, margin, largest, same_surface = limits
    one, half = np.float32(1), np.float32(0.5)
    nearest = np.full((height, width), np.inf, np.float32)
    drawn = np.empty(len(position), np.int64)
    boxes = np.empty((len(position), 5), np.float32)
    count = 0
    for point in range(len(position)):
        depth = _dot(pose, 2, position[point]) + pose[2, 3]
        if not depth > near:
            continue
        inverse = one / depth
        u = fx * (_dot(pose, 0, position[point]) + pose[0, 3]) * inverse + cx
        v = fy * (_dot(pose, 1, position[point]) + pose[1, 3]) * inverse + cy
        if not (-largest < u < width + largest and -largest < v < height + largest):
            continue
        box_x = box_y = np.float32(0)
        for side in range(2):
            away = _dot(pose, 2, footprint[point, side])
            box_x += abs(fx * _dot(pose, 0, footprint[point, side]) - (u - cx) * away) * inverse
            box_y += abs(fy * _dot(pose, 1, footprint[point, side]) - (v - cy) * away) * inverse
        box_x, box_y = min(box_x, largest), min(box_y, largest)
        reach_x, reach_y = max(box_x, one), max(box_y, one)
        if not (-reach_x < u < width + reach_x and -reach_y < v < height + reach_y):
            continue
        tested = depth * setback[point]
        left, right = _span(u, margin * box_x, width)
        top, bottom = _span(v, margin * box_y, height)
        for y in range(top, bottom):
            for x in range(left, right):
                nearest[y, x] = min(nearest[y, x], tested)
        drawn[count] = point
        boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = u, v, reach_x, reach_y
        boxes[count, 4] = depth
        count += 1

    for y in range(height):
        for x in range(width):
            nearest[y, x] = 0 if nearest[y, x] == np.inf else nearest[y, x] * same_surface

    for index in range(count):
        point = drawn[index]
        u, v, reach_x, reach_y = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        tested, inverse = boxes[index, 4] * setback[point], one / boxes[index, 4]
        left, right = _span(u, reach_x, width)
        top, bottom = _span(v, reach_y, height)
        for y in range(top, bottom):
            row_share = weight[point] * (one - abs(np.float32(y) + half - v) / reach_y)
            for x in range(left, right):
                share = row_share * (one - abs(np.float32(x) + half - u) / reach_x)
                if share > 0 and tested <= nearest[y, x]:
                    for channel in range(channels):
                        sums[y, x, channel] += share * values[point, channel]
                    sums[y, x, channels] += share * inverse
                    sums[y, x, channels + 1] += share
