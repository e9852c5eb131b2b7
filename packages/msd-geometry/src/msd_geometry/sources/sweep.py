"""Plane-sweep stereo for one view, with semi-global matching (Hirschmüller, 2008)."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from msd_geometry.cameras import Cameras, intrinsic_matrix

Bytes = NDArray[np.uint8]
Plane = NDArray[np.float32]

WINDOW = 5
WORST_COST = 60
UNSEEN_SHARE = 0.5
SLOPE_PENALTY, JUMP_PENALTY = 14, 240
NOISE = 0.015
_CHANNEL_WEIGHTS = np.array([[0.6, 0.3, 0.3, 0.3]], np.float32)


def describe(image: Plane) -> Bytes:
    """What is compared between views: local contrast, which exposure does not change, and a little colour."""
    gray = image.mean(2)
    detail = cv2.GaussianBlur(gray, (0, 0), 0.5) - cv2.GaussianBlur(gray, (0, 0), 2.5)
    contrast = detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 2.5) + NOISE**2)
    colour = 70 * np.log(image + 0.1) - 70 * np.log(gray[..., None] + 0.1)
    broad = np.log(gray + 0.1)
    broad = 70 * (broad - cv2.GaussianBlur(broad, (0, 0), 10))
    return np.asarray((128 + np.dstack([45 * contrast, colour[..., ::2], broad])).clip(1, 255).round(), np.uint8)


def sweep_planes(pictures: Sequence[Bytes], cameras: Cameras, inverse_depths: NDArray[np.float64]) -> Plane:
    """The first view's inverse depth, from among and between the given ones. The other views are its neighbours."""
    height, width = cameras.size
    lenses = [intrinsic_matrix(row) for row in (cameras.intrinsics.numpy() - [0, 0, 0.5, 0.5]).tolist()]
    relative = (cameras.camera_from_world @ cameras.world_from_camera[0]).numpy()
    costs = np.empty((len(inverse_depths), height, width), np.uint8)
    each = np.empty((len(pictures) - 1, height, width), np.uint8)
    for plane, inverse_depth in enumerate(inverse_depths):
        for view in range(1, len(pictures)):
            transfer = relative[view, :3, :3] + np.outer(relative[view, :3, 3], [0, 0, inverse_depth])
            _compare(pictures[0], pictures[view], lenses[view] @ transfer @ np.linalg.inv(lenses[0]), each[view - 1])
        _blend_best(each, costs[plane])
    volume = np.ascontiguousarray(costs.transpose(1, 2, 0))
    _price_unseen(volume, UNSEEN_SHARE)
    best = _semi_global(volume, pictures[0][..., 3].astype(np.int16), SLOPE_PENALTY, JUMP_PENALTY)
    return np.asarray(cv2.medianBlur(np.interp(best, range(len(inverse_depths)), inverse_depths).astype(np.float32), 3))


def _compare(reference: Bytes, other: Bytes, homography: NDArray[np.float64], cost: Bytes) -> None:
    """Fill `cost`, with 255 where the other view does not see the plane."""
    height, width = cost.shape
    if (homography[2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).min() < 0.2:
        cost[:] = 255
        return
    warped = cv2.warpPerspective(other, homography, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    difference = np.minimum(cv2.transform(cv2.absdiff(warped, reference), _CHANNEL_WEIGHTS), WORST_COST)
    cv2.blur(difference, (WINDOW, WINDOW), cost)
    outside = cv2.dilate(cv2.inRange(cv2.extractChannel(warped, 1), 0, 8), np.ones((5, 5), np.uint8))
    cv2.bitwise_or(cost, outside, cost)


@njit(cache=True, nogil=True)
def _blend_best(costs: Bytes, blend: Bytes) -> None:
    """The mean of the three lowest costs, since a surface is often hidden from some neighbours."""
    lowest = np.full((3, blend.size), 255, np.uint8)
    first, second, third = lowest[0], lowest[1], lowest[2]
    for view in range(len(costs)):
        cost = costs[view].ravel()
        for pixel in range(blend.size):
            third[pixel] = min(third[pixel], max(second[pixel], cost[pixel]))
            second[pixel] = min(second[pixel], max(first[pixel], cost[pixel]))
            first[pixel] = min(first[pixel], cost[pixel])
    flat = blend.ravel()
    for pixel in range(blend.size):
        one = first[pixel]
        two = one if second[pixel] == 255 else second[pixel]
        three = two if third[pixel] == 255 else third[pixel]
        flat[pixel] = min((2 * one + 2 * two + three) // 2, 255)


@njit(cache=True, nogil=True)
def _price_unseen(costs: Bytes, share: float) -> None:
    """A depth that no neighbour can see costs more than the pixel's best match and less than a mismatch."""
    for cost in costs.reshape(-1, costs.shape[2]):
        seen = total = 0
        lowest = 255
        for value in cost:
            seen, total, lowest = seen + (value < 255), total + value * (value < 255), min(lowest, value)
        if seen < len(cost):
            price = lowest + share * (total / seen - lowest) if seen else 0
            for plane in range(len(cost)):
                cost[plane] = price if cost[plane] == 255 else cost[plane]


@njit(cache=True, nogil=True)
def _semi_global(costs: Bytes, guide: NDArray[np.int16], slope: int, jump: int) -> Plane:
    """Each pixel's best plane, to a fraction, after smoothing along eight directions."""
    height, width, planes = costs.shape
    total = np.zeros((height, width, planes), np.int16)
    for down, right in ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)):
        rows = np.full((2, width, planes + 2), 10_000, np.int16)
        lows = np.zeros((2, width), np.int16)
        for y in range(height) if down >= 0 else range(height - 1, -1, -1):
            for x in range(width) if right >= 0 else range(width - 1, -1, -1):
                path, cost, sums = rows[y % 2, x], costs[y, x], total[y, x]
                if 0 <= y - down < height and 0 <= x - right < width:
                    before, low = rows[(y - down) % 2, x - right], lows[(y - down) % 2, x - right]
                    # Depth jumps most readily where the picture has an edge.
                    leap = np.int16(low + 2 * slope + jump * 6 // (6 + abs(guide[y, x] - guide[y - down, x - right])))
                    for plane in range(planes):
                        beside = np.int16(min(before[plane], before[plane + 2]) + slope)
                        path[plane + 1] = cost[plane] + min(min(before[plane + 1], beside), leap) - low
                else:
                    path[1:-1] = cost
                lowest = np.int16(10_000)
                for plane in range(planes):
                    sums[plane] += path[plane + 1]
                    lowest = min(lowest, path[plane + 1])
                lows[y % 2, x] = lowest
    best = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            sums = total[y, x]
            plane = int(np.argmin(sums))
            best[y, x] = plane
            if 0 < plane < planes - 1:
                left, middle, right = sums[plane - 1], sums[plane], sums[plane + 1]
                best[y, x] += (left - right) / max(2 * (left + right - 2 * middle), 1)
    return best
