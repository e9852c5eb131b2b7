"""From the model's small keyframes to every frame at the output's size."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry import Cameras, Views, Warp, build_memory, splat
from msd_geometry.images import Frames, blur_images, fill_holes, resize_images, sample_images
from msd_schedule import CalendarSettings

DEPTH_AGREEMENT = 0.15
"""The relative difference in depth at which a keyframe probably shows another surface."""
DETAIL_SCALE = 1.0
"""In keyframe pixels. The model decides what is coarser than this, and the warp what is finer."""
SEEN_CHANGE_SHARE = 0.15
"""The share of the small model's changes to seen pixels that is kept. On real footage, more does harm."""
OVERRULED = 0.2
"""Where the model's colour differs from the warp's by this much, half of the warp's detail is taken for a fault."""


def warp_keyframes(
    keyframes: Views, changes: Frames, shares: Float[Tensor, "frames keyframes"], cameras: Cameras, warp: Warp
) -> Frames:
    """Each frame from its keyframes, weighted by `shares` wherever more than one shows a place.

    Holes take the keyframes' colour. Seen pixels take only the `changes` that the model made to the keyframes' warp,
    since after a fast move their own warp shows them better than any keyframe does.
    """
    memory = build_memory(keyframes)
    carried = splat(memory, cameras.resized(keyframes.cameras.size))
    inverse_depth = carried.filled_inverse_depth()[:, None] / memory.scene_depth
    points = cameras.unproject(1 / F.interpolate(inverse_depth, cameras.size, mode="bilinear")[:, 0])
    sources = torch.cat([keyframes.images, changes, 1 / keyframes.depth[:, None]], 1)
    height, width = keyframes.cameras.size

    frames = []
    for index, share in enumerate(shares):
        projected = keyframes.cameras.project(points[index : index + 1])
        x, y, depth = projected.split(1, 1)
        colour, seen_inverse_depth = sample_images(sources, projected[:, :2], "bicubic").split([6, 1], 1)
        margin = torch.minimum(torch.minimum(x, width - x), torch.minimum(y, height - y)) * (depth > 0)
        agreement = 1 / (1 + ((seen_inverse_depth * depth - 1) / DEPTH_AGREEMENT).square()).clamp(max=20)
        # The weight fades towards a keyframe's border, or the border would show as a seam.
        weight = share[:, None, None, None] * agreement * (margin / (0.1 * height)).clamp(0, 1)
        total = weight.sum(0, keepdim=True)
        blend, change = (weight * colour).sum(0, keepdim=True).split(3, 1)
        own = warp[index : index + 1]
        seen = own.coverage[:, None]
        softened = resize_images(resize_images(fill_holes(own.colour, seen), (height, width)), cameras.size)
        mended = softened + SEEN_CHANGE_SHARE * change
        # A fast camera can show a corner that no keyframe does.
        holes = fill_holes(torch.where(total > 0, blend / total.clamp(min=1e-20), mended), seen.maximum(total.sign()))
        frames.append(holes + fill_holes((mended - holes) * seen, seen, empty=0))
    return torch.cat(frames)


def restore_detail(frames: Frames, warp: Warp, knownness: Float[Tensor, "frames height width"], zoom: float) -> Frames:
    """Swap in the warp's fine detail where it is trusted. `zoom` is output pixels per keyframe pixel."""
    coverage = warp.coverage[:, None]
    difference = (warp.colour - frames) * coverage
    coarse, nearby = blur_images(torch.cat([difference, coverage], 1), DETAIL_SCALE * zoom).split([3, 1], 1)
    coarse = coarse / nearby.clamp(min=1e-3)
    detail = difference - coarse
    disagreement = coarse.square().mean(1, keepdim=True) / OVERRULED**2
    trust = (knownness[:, None] / CalendarSettings.trust_threshold).clamp(max=1) * nearby / (1 + disagreement)
    restored: Tensor = (frames + trust * detail).clamp(0, 1)
    return restored


def keep_imagined(frames: Frames, warp: Warp) -> Frames:
    """Show imagined places as the world holds them, so that they neither flicker nor drift. Holes bend to meet them."""
    if not warp.imagined.any():
        return frames
    change = (warp.colour - frames) * warp.imagined[:, None]
    return (frames + fill_holes(change, warp.coverage[:, None], empty=0)).clamp(0, 1)
