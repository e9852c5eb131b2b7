"""A camera's picture of the world: what was observed and is trusted, and behind it the sheets in their order.

A sheet shows only where the layers before it do not, so a later window changes nothing that has been filmed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_evidence import pixel_knownness
from msd_geometry import Cameras, Size, Warp, limited_size
from msd_geometry.images import blur_images, fill_holes
from msd_geometry.render import IMAGINED_CONFIDENCE, Sheet, SheetStack
from msd_model.generators.patches.levelling import likeness

SURVEYED = 60 * 104
"""The grid on which a pixel's surroundings are weighed, whatever the picture's size."""
SURROUNDINGS, DISTRICT = 2.0, 9.0
"""On that grid."""
KNOWN, SOLID, MAINLAND = (0.36, 0.39), (0.5, 0.62), (0.29, 0.31)
"""Between these, an observed pixel goes from giving way to standing: in the knownness of its surroundings, in their
coverage, and in the knownness of its district."""
STRAINED = 0.1
"""The knownness of a sheet that has given way."""
RELIT_EDGE = 0.2
"""Layers that differ by much more than this show different things, and not one thing in another light."""


@dataclass(frozen=True)
class Picture:
    colour: Float[Tensor, "3 height width"]
    inverse_depth: Float[Tensor, "height width"]
    knownness: Float[Tensor, "height width"]
    """0 where no layer shows anything."""
    kept: Float[Tensor, "height width"]
    """The opacity of the layers that are fit to be shown. The rest wants painting."""
    fixed: Float[Tensor, "height width"]
    """That of the layers that nothing may be painted over."""

    def filled(self) -> Float[Tensor, "3 height width"]:
        """Slivers that no keyframe showed are closed from around them."""
        shown = self.knownness > 0
        return self.colour if shown.all() else fill_holes(self.colour[None], shown[None, None].float())[0]


def standing(observed: Warp) -> Float[Tensor, "frames height width"]:
    """The opacity of the observed layer. Scraps, ragged rims and magnified surfaces have none."""
    size = observed.coverage.shape[1], observed.coverage.shape[2]
    planes = _surveyed(torch.stack([pixel_knownness(observed), observed.coverage], 1), size)
    around = torch.cat([blur_images(planes, SURROUNDINGS), blur_images(planes[:, :1], DISTRICT)], 1)
    low, high = torch.tensor([KNOWN, SOLID, MAINLAND]).T[..., None, None]
    margin = ((around - low) / (high - low)).amin(1, keepdim=True)
    return observed.coverage * F.interpolate(margin, size, mode="bilinear")[:, 0].clamp(0, 1)


def draw_layers(
    observed: Warp, sheets: Sequence[Sheet], camera: Cameras, fineness: float = 1, wet: Sequence[Sheet] = ()
) -> Picture:
    """`observed` is the warp of the observed memory, for this one camera. `fineness` is as in `SheetStack`.

    The `wet` sheets come last, and may still be painted over.
    """
    opacity = standing(observed)[0]
    stack = SheetStack(camera, fineness)
    stack.draw(sheets)
    fixed = opacity + (1 - opacity) * stack.opacity
    stack.draw(wet)
    imagined = stack.planes
    drawn = stack.weight > 0
    imagined[:3] += _relighting(observed.colour[0] - imagined[:3], observed.coverage[0] * drawn * (0.08 + opacity))

    # With nothing behind it, even a doubtful pixel is better than none.
    behind = (1 - opacity) * stack.weight
    share = behind / (behind + opacity + 1e-4 * observed.coverage[0]).clamp(min=1e-20)
    planes = torch.lerp(torch.cat([observed.colour[0], observed.inverse_depth]), imagined, share)

    fit = (1 - opacity) * stack.opacity
    knownness = pixel_knownness(observed)[0]
    doubtful = torch.maximum(knownness.clamp(max=KNOWN[0]), STRAINED * drawn)
    knownness = opacity * knownness + IMAGINED_CONFIDENCE * fit + (1 - opacity - fit) * doubtful
    return Picture(planes[:3].clamp(0, 1), planes[3], knownness, opacity + fit, fixed)


def _relighting(gap: Float[Tensor, "3 height width"], shared: Float[Tensor, "height width"]) -> Tensor:
    """What the sheets need to meet the observed layer, whose exposure changes from frame to frame."""
    size = shared.shape[0], shared.shape[1]
    gap, shared = _surveyed(torch.cat([gap * shared, shared[None]])[None], size).split([3, 1], 1)
    gap = gap / shared.clamp(min=1e-6)
    shared = shared * likeness(gap.movedim(1, -1), RELIT_EDGE)
    sums = torch.cat([gap * shared, shared], 1)
    sums = blur_images(sums, 1.5) + 0.3 * blur_images(sums, 5.0)
    return F.interpolate(sums[:, :3] / (sums[:, 3:] + 0.04), size, mode="bilinear")[0]


def _surveyed(planes: Tensor, size: Size) -> Tensor:
    return F.adaptive_avg_pool2d(planes, limited_size(size, SURVEYED))
