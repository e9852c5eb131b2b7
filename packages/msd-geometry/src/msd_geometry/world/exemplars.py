"""Repainting a rough picture with patches of the observed ones, so that it has the scene's own materials."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry.cameras import Size
from msd_geometry.images import resize_images

PATCH, STRIDE = 64, 16
"""In the picture's pixels."""
COARSE = 8
"""Patches are compared at this many pixels to one."""
SOURCES = 9
ROUNDS = 3
HOLD = 0.3
"""From round to round, the share of the rough picture that still guides the choice."""
FREE_MEAN = 0.5
"""The share of a difference in a patch's mean colour that is forgiven, and made up for."""
VARIETY = 0.5
"""The lower, the more a patch that suits nothing else is preferred."""
WINDOW = 0.16
"""The deviation of a patch's weight, as a share of its side. A wider one would average its detail away."""


class Exemplars:
    """Patches of the observed pictures, at the scale of a picture of `size`."""

    def __init__(self, observed: Float[Tensor, "views 3 rows columns"], size: Size) -> None:
        scale = (size[0] * size[1] / observed[0, 0].numel()) ** 0.5
        picked = torch.linspace(0, len(observed) - 1, min(SOURCES, len(observed))).round().long()
        shape = max(PATCH, round(observed.shape[2] * scale)), max(PATCH, round(observed.shape[3] * scale))
        sources = resize_images(observed[picked].float(), shape)
        sources = torch.cat([sources, sources.flip(3)])
        self._size = size
        self._keys, self._means = _described(sources)
        self._tiles = sources.unfold(2, PATCH, STRIDE).unfold(3, PATCH, STRIDE).permute(0, 2, 3, 1, 4, 5)

    def repaint(
        self, rough: Float[Tensor, "1 3 height width"], free: Float[Tensor, "1 1 height width"]
    ) -> Float[Tensor, "1 3 height width"]:
        """Where `free` is 1. Each round picks every patch's nearest, and overlaps make neighbours agree on the next."""
        if min(self._size) < 2 * PATCH:
            return rough
        bell = torch.exp(-0.5 * (torch.linspace(-0.5, 0.5, PATCH, device=rough.device) / WINDOW) ** 2)
        window = bell[:, None] * bell
        painted = rough
        for _ in range(ROUNDS):
            queries, wanted = _described(painted.lerp(rough, HOLD))
            distance = torch.cdist(queries, self._keys).square()
            # By distance alone, one bland patch would tile the whole picture.
            nearest = (distance / (VARIETY + distance.amin(0))).argmin(1)
            chosen = self._tiles[torch.unravel_index(nearest, self._tiles.shape[:3])]
            chosen = chosen + FREE_MEAN * (wanted - self._means[nearest])[..., None, None]
            weighted = torch.cat([chosen, torch.ones_like(chosen[:, :1])], 1) * window
            colour, weight = F.fold(weighted.flatten(1).T[None], self._size, PATCH, stride=STRIDE).split([3, 1], 1)
            painted = rough.lerp(colour / weight.clamp(min=1e-12), free * (weight > 0))
        return painted.clamp(0, 1)


def _described(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch as a vector to compare, and its mean colour."""
    patches = F.unfold(F.avg_pool2d(images, COARSE), PATCH // COARSE, stride=STRIDE // COARSE).mT.flatten(0, 1)
    patches = patches.unflatten(1, (3, -1))
    means = patches.mean(2)
    return (patches - FREE_MEAN * means[..., None]).flatten(1), means
