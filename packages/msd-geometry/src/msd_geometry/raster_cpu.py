"""`raster.rasterise` as a numba kernel, which never builds the list of point and pixel pairs."""

import math

import numpy as np
import torch
from jaxtyping import Float
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from msd_geometry import raster
from msd_geometry.cameras import Cameras
from msd_geometry.memory import Memory

Array = NDArray[np.float32]


def rasterise_cpu(memory: Memory, preference: raster.Preference, camera: Cameras) -> Float[Tensor, "height width 9"]:
    sums = torch.zeros(*camera.size, raster.SUMS)
    # numba's disk cache would freeze another module's constants, so they are passed in.
    boxes = [raster.NEAR_PLANE * memory.scene_depth, raster.BOX_MARGIN, raster.LARGEST_BOX, raster.DEPTH_TOLERANCE]
    doubts = [raster.DOUBT_SETBACK, raster.LARGEST_SLIP, raster.APPROACH_SLIP, raster.ERROR_SETBACK]
    doubts += [raster.FURTHEST_SETBACK, raster.SOLID_ERROR, raster.CLIPPING, min(memory.coarsest, 1e9)]
    points = memory.position, memory.footprint, memory.colour, memory.confidence, memory.depth_error
    views = memory.cameras.centres, *preference, camera.camera_from_world[0], camera.intrinsics[0]
    inputs = (*points, *views, torch.tensor(boxes + doubts), sums)
    _rasterise(memory.source.numpy(), *(tensor.float().contiguous().numpy() for tensor in inputs))
    return sums


@njit(inline="always")
def _span(centre: float, radius: float, pixels: int) -> tuple[int, int]:
    return max(math.ceil(centre - radius - 0.5), 0), min(math.floor(centre + radius - 0.5) + 1, pixels)


@njit(inline="always")
def _dot(pose: Array, row: int, vector: Array) -> np.float32:
    return np.float32(pose[row, 0] * vector[0] + pose[row, 1] * vector[1] + pose[row, 2] * vector[2])


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "reassoc"})
def _rasterise(
    source: NDArray[np.int32],
    position: Array,
    footprint: Array,
    colour: Array,
    confidence: Array,
    depth_error: Array,
    origins: Array,
    view_weights: Array,
    view_setbacks: Array,
    view_gains: Array,
    pose: Array,
    intrinsics: Array,
    limits: Array,
    sums: Array,
) -> None:
    height, width = sums.shape[:2]
    fx, fy, cx, cy = intrinsics
    near, margin, largest, same_surface, doubt_setback, largest_slip, approach_slip, error_setback = limits[:8]
    furthest, solid_error, clipping, coarsest = limits[8:]
    one, half = np.float32(1), np.float32(0.5)
    nearest = np.full((height, width), np.inf, np.float32)
    surface = np.zeros((height, width), np.float32)
    drawn = np.empty(len(position), np.int32)
    boxes = np.empty((len(position), 5), np.float32)
    seen_from = np.array([[_dot(pose, row, origin) + pose[row, 3] for row in range(3)] for origin in origins])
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
        if box_x > coarsest * fx or box_y > coarsest * fy:
            continue
        reach_x, reach_y = max(box_x, one), max(box_y, one)
        if not (-reach_x < u < width + reach_x and -reach_y < v < height + reach_y):
            continue
        origin, scale = seen_from[source[point]], depth_error[point] * inverse
        across, down = origin[0] - origin[2] * (u - cx) / fx, origin[1] - origin[2] * (v - cy) / fy
        along = approach_slip * origin[2]
        slip = scale * np.sqrt(across * across + down * down + along * along)
        if not slip < largest_slip and depth_error[point] > solid_error:
            continue
        setback = error_setback * slip + view_setbacks[source[point]] * depth_error[point]
        tested = depth * (one + doubt_setback * (one - confidence[point])) / max(one - setback, furthest)
        left, right = _span(u, margin * box_x, width)
        top, bottom = _span(v, margin * box_y, height)
        for y in range(top, bottom):
            for x in range(left, right):
                if tested < nearest[y, x]:
                    nearest[y, x], surface[y, x] = tested, depth
        if not slip < largest_slip:
            continue
        drawn[count] = point
        boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = u, v, reach_x, reach_y
        boxes[count, 4] = depth
        count += 1

    shown = np.empty(3, np.float32)
    for index in range(count):
        point = drawn[index]
        u, v, reach_x, reach_y = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        depth, inverse = boxes[index, 4], one / boxes[index, 4]
        sure, view = confidence[point], source[point]
        weight = view_weights[view] * (sure * sure) * (sure * sure)
        brightest = max(colour[point, 0], colour[point, 1], colour[point, 2])
        unclipped = min(max((one - brightest) / (one - clipping), np.float32(0)), one)
        for axis in range(3):
            shown[axis] = colour[point, axis] * (one + (view_gains[view, axis] - one) * unclipped)
        left, right = _span(u, reach_x, width)
        top, bottom = _span(v, reach_y, height)
        for y in range(top, bottom):
            row_share = weight * (one - abs(np.float32(y) + half - v) / reach_y)
            for x in range(left, right):
                share = row_share * (one - abs(np.float32(x) + half - u) / reach_x)
                if share > 0 and abs(depth - surface[y, x]) < same_surface * surface[y, x]:
                    for axis in range(3):
                        sums[y, x, axis] += share * shown[axis]
                        sums[y, x, 4 + axis] += share * origins[view, axis]
                    sums[y, x, 3] += share * sure
                    sums[y, x, 7] += share * inverse
                    sums[y, x, 8] += share
