"""Hiding the seams of a small model's frame: where imagined pixels meet observed ones, and the warp's ragged edges."""

import math

import torch
import torch.nn.functional as F

from msd_geometry import Warp
from msd_geometry.images import Frames, blur_images, fill_holes

RIM = 0.05
"""The reach of a pixel's surroundings, as a share of the frame's short side."""
RIM_PULL, RIM_FADE = 3.0, 2.5
"""Times the observed share of those surroundings: how far the pixel's colour is pulled, and its texture faded."""
ENCLOSURE, ENCLOSED = 5, (0.3, 0.55)
"""Over this many rims, and between these observed shares, a hole gives way to a smooth fill."""
SILHOUETTE_BLUR, SILHOUETTE_STEP = 0.005, 0.04
"""As a share of the frame's short side, and of the depth."""
RIM_SHARE = 0.1
"""A pixel with more of a hole than this around it is on the hole's edge."""
RAGGED_PAST = 1 - math.cos(math.radians(15))


def blend_rims(frames: Frames, warp: Warp) -> Frames:
    """A small hole may show a surface that was imagined far behind it, which would look like a stain."""
    observed = (warp.coverage - warp.imagined)[:, None]
    size = frames.shape[2:]
    if observed.all():
        return frames
    planes = F.avg_pool2d(torch.cat([frames * observed, observed, frames * (1 - observed)], 1), 4, ceil_mode=True)
    around, share, own = planes.split([3, 1, 3], 1)
    sigma = RIM * min(size) / 4
    nearby = blur_images(share, sigma)
    target = fill_holes(around / share.clamp(min=1e-6), share)
    own, rest = blur_images(torch.cat([own, 1 - share], 1), sigma / 3).split([3, 1], 1)
    shift = (target - own / rest.clamp(min=1e-3)) * (RIM_PULL * nearby).clamp(max=1) * (rest > 1e-3)
    enclosed = (blur_images(share, ENCLOSURE * sigma) - ENCLOSED[0]) / (ENCLOSED[1] - ENCLOSED[0])
    fade = enclosed.maximum(RIM_FADE * nearby).clamp(max=1)
    shift, fade = F.interpolate(torch.cat([shift, fade], 1), size, mode="bilinear").split([3, 1], 1)
    blended = torch.lerp(frames + shift, fill_holes(frames, observed), fade)
    return torch.lerp(blended, frames, observed).clamp(0, 1)


def soften_silhouettes(frames: Frames, warp: Warp) -> Frames:
    """Depth is coarser than colour, so where the observed depth jumps or ends, the warp has a ragged edge."""
    size = frames.shape[2:]
    sigma = SILHOUETTE_BLUR * min(frames.shape[2:])
    observed = (warp.coverage - warp.imagined)[:, None, ::2, ::2]
    depth = warp.inverse_depth[:, None, ::2, ::2] * observed
    around, share = blur_images(torch.cat([depth, observed], 1), 1).split(1, 1)
    jumps = observed * ((depth * share - around).abs() > SILHOUETTE_STEP * around)
    rims = observed * (share < 1 - RIM_SHARE)
    # From near its own view, an edge is still where the picture had it.
    edges = jumps.maximum(rims) * ((1 - warp.view_cosine[:, None, ::2, ::2]) / RAGGED_PAST).clamp(max=1)
    weight = F.interpolate(3 * blur_images(edges, 0.6 * sigma), size, mode="bilinear").clamp(max=1)
    return frames.lerp(blur_images(frames, sigma), weight)
