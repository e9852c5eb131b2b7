"""Rasterising one sheet behind those already drawn."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float32]

LAST_RESORT = 1e-3
"""The weight of a sheet that has given way, so that it still shows where nothing else does."""
_WEIGHT, _OPACITY = 4, 5
_X, _Y, _PERSPECTIVE, _INVERSE_DEPTH, _FITNESS, _SCALE, _AHEAD = range(7)
_OPAQUE = 0.998


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def draw_sheet(vertices: Array, used: NDArray[np.bool_], texture: NDArray[np.uint8], sums: Array) -> None:
    """Each vertex holds x and y on the screen, its own depth over this camera's, inverse depth, fitness, the size of
    a texel, and 1 if it is ahead. Each pixel of `sums` holds weighted colour and inverse depth, weight, and opacity.
    """
    rows, columns = used.shape
    hits = np.zeros((sums.shape[0], sums.shape[1], 5), np.float32)
    for row in range(rows):
        for column in range(columns):
            if used[row, column]:
                _draw_triangle(vertices, row, column, 1, sums, hits)
                _draw_triangle(vertices, row + 1, column + 1, -1, sums, hits)
    texel = np.empty(4, np.float32)
    for y in range(sums.shape[0]):
        for x in range(sums.shape[1]):
            if hits[y, x, 0] == 0:
                continue
            u, v = hits[y, x, 1] * texture.shape[1] / columns, hits[y, x, 2] * texture.shape[0] / rows
            _read_texel(texture, u - 0.5, v - 0.5, hits[y, x, 4], texel)
            opacity = texel[3] * min(max(hits[y, x, 3], 0), 1) * (1 - sums[y, x, _OPACITY])
            weight = opacity + LAST_RESORT * texel[3] * np.exp(0.5 * min(hits[y, x, 3], 0))
            for channel in range(3):
                sums[y, x, channel] += weight * texel[channel]
            sums[y, x, 3] += weight * hits[y, x, 0]
            sums[y, x, _WEIGHT] += weight
            sums[y, x, _OPACITY] += opacity


@njit(nogil=True, fastmath=True, error_model="numpy", inline="always")
def _draw_triangle(vertices: Array, row: int, column: int, step: int, sums: Array, hits: Array) -> None:
    """The half of a quad at one corner. A hit is inverse depth, column, row, fitness and scale."""
    a, b, c = vertices[row, column], vertices[row, column + step], vertices[row + step, column]
    bx, by, cx, cy = b[_X] - a[_X], b[_Y] - a[_Y], c[_X] - a[_X], c[_Y] - a[_Y]
    area = bx * cy - by * cx
    if area <= 1e-9 or min(a[_AHEAD], b[_AHEAD], c[_AHEAD]) == 0:
        return
    left, right = _pixels_between(min(a[_X], b[_X], c[_X]), max(a[_X], b[_X], c[_X]), sums.shape[1])
    top, bottom = _pixels_between(min(a[_Y], b[_Y], c[_Y]), max(a[_Y], b[_Y], c[_Y]), sums.shape[0])
    for y in range(top, bottom):
        for x in range(left, right):
            if sums[y, x, _OPACITY] > _OPAQUE:
                continue
            dx, dy = x + 0.5 - a[_X], y + 0.5 - a[_Y]
            of_b, of_c = (dx * cy - dy * cx) / area, (bx * dy - by * dx) / area
            of_a = 1 - of_b - of_c
            if min(of_a, of_b, of_c) < -1e-4:
                continue
            inverse = of_a * a[_INVERSE_DEPTH] + of_b * b[_INVERSE_DEPTH] + of_c * c[_INVERSE_DEPTH]
            if inverse > hits[y, x, 0]:
                total = of_a * a[_PERSPECTIVE] + of_b * b[_PERSPECTIVE] + of_c * c[_PERSPECTIVE]
                hits[y, x, 0] = inverse
                hits[y, x, 1] = column + step * of_b * b[_PERSPECTIVE] / total
                hits[y, x, 2] = row + step * of_c * c[_PERSPECTIVE] / total
                hits[y, x, 3] = of_a * a[_FITNESS] + of_b * b[_FITNESS] + of_c * c[_FITNESS]
                hits[y, x, 4] = of_a * a[_SCALE] + of_b * b[_SCALE] + of_c * c[_SCALE]


@njit(nogil=True, inline="always")
def _pixels_between(low: float, high: float, count: int) -> tuple[int, int]:
    return int(min(max(np.ceil(low - 0.5), 0), count)), int(min(max(np.floor(high + 0.5), 0), count))


@njit(nogil=True, fastmath=True, inline="always")
def _catmull_rom(t: float) -> tuple[float, float, float, float]:
    return (
        ((1 - 0.5 * t) * t - 0.5) * t,
        (1.5 * t - 2.5) * t * t + 1,
        ((2 - 1.5 * t) * t + 0.5) * t,
        0.5 * (t - 1) * t * t,
    )


@njit(nogil=True, fastmath=True, error_model="numpy", inline="always")
def _read_texel(texture: NDArray[np.uint8], u: float, v: float, scale: float, texel: Array) -> None:
    """Bicubic colour and opacity in [0, 1], from the blurred copy as far as the texels are too small to resolve."""
    left, top = int(np.floor(u)), int(np.floor(v))
    across, down = _catmull_rom(u - left), _catmull_rom(v - top)
    blurred = min(max((0.8 - scale) / 0.5, 0), 1)
    red = green = blue = opacity = 0.0
    for j in range(4):
        y = min(max(top + j - 1, 0), texture.shape[0] - 1)
        for i in range(4):
            x = min(max(left + i - 1, 0), texture.shape[1] - 1)
            weight = across[i] * down[j]
            sharp, soft = weight * (1 - blurred), weight * blurred
            red += sharp * texture[y, x, 0] + soft * texture[y, x, 4]
            green += sharp * texture[y, x, 1] + soft * texture[y, x, 5]
            blue += sharp * texture[y, x, 2] + soft * texture[y, x, 6]
            opacity += weight * texture[y, x, 3]
    for channel, value in enumerate((red, green, blue, opacity)):
        texel[channel] = min(max(value / 255, 0), 1)
