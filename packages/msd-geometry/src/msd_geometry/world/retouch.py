"""Lending a rough imagined picture the observed scene's colours and texture."""

from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Cameras
from msd_geometry.images import blur_images
from msd_geometry.views import Views
from msd_geometry.world.exemplars import Exemplars

Picture = Float[Tensor, "1 3 height width"]
Share = Float[Tensor, "1 1 height width"]
COLOUR_PULL = 0.7
COARSE, HOLD_BLUR = (24, 24), 2.5
"""The grid on which overall colours are compared, and how many of its cells they are blurred over."""
SLOPES, SLOPE_SPREAD = 41, 0.15
REPAINTED = 0.55
"""The share of a patch that comes from the observed pictures. With more, their patterns cover whole walls."""


class Retoucher:
    """For pictures of one size. It studies the observed views when the first needs it."""

    def __init__(self, seen: Views) -> None:
        self._seen = seen
        self._slopes = torch.linspace(-1, 1, SLOPES, device=seen.depth.device)
        self._exemplars: Exemplars | None = None

    def recolour(self, colour: Picture, coverage: Share, camera: Cameras) -> Picture:
        """Away from what is known, pull the overall colour to the usual one, or it would wander from patch to patch."""
        slope = torch.bucketize(self._slopes_of(camera), self._slopes).clamp(max=SLOPES - 1)
        usual = F.interpolate(self._usual_colours[slope].movedim(-1, 1), camera.size, mode="bilinear")
        hole = 1 - coverage
        small = F.interpolate(torch.cat([colour * hole, usual * hole, coverage], 1), COARSE, mode="area")
        own, wanted, nearby = blur_images(small, HOLD_BLUR).split([3, 3, 1], 1)
        dark = 0.05 * (1 - nearby) + 1e-6
        gain = ((wanted + dark) / (own + dark)).clamp(1 / 3, 3) ** (COLOUR_PULL * (1 - 2 * nearby).clamp(min=0))
        return (colour * F.interpolate(gain, colour.shape[2:], mode="bilinear") ** hole).clamp(0, 1)

    def retexture(self, colour: Picture, free: Share) -> Picture:
        self._exemplars = self._exemplars or Exemplars(self._seen.images, (colour.shape[2], colour.shape[3]))
        return colour.lerp(self._exemplars.repaint(colour, free), REPAINTED)

    @cached_property
    def _usual_colours(self) -> Float[Tensor, "slopes 3"]:
        """The mean colour that was observed at each angle above the horizon: ground below, sky above."""
        colours = F.adaptive_avg_pool2d(self._seen.images[..., ::4, ::4].float(), COARSE).movedim(1, -1).flatten(0, 2)
        apart = (self._slopes[:, None] - self._slopes_of(self._seen.cameras).flatten()) / SLOPE_SPREAD
        return (-apart.square()).softmax(1) @ colours

    def _slopes_of(self, cameras: Cameras) -> Float[Tensor, "views rows columns"]:
        down = F.normalize(self._seen.cameras.world_from_camera[:, :3, 1].mean(0), dim=0).to(self._slopes)
        return torch.einsum("vchw,c->vhw", F.normalize(cameras.resized(COARSE).rays(down.device), dim=1), down)
