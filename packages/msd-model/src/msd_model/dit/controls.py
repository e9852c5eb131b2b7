"""What the transformer is told at every step, in token form."""

from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from msd_evidence import TokenGeometry
from msd_geometry import Cameras, Size, tensor_record

PATCH = 2
CELLS = PATCH * PATCH
RAY_CHANNELS = 6


@tensor_record
class Controls:
    """Each token holds the channels of its 2x2 latent cells, cell after cell."""

    anchor: Float[Tensor, "batch latents rows columns 64"]
    """z_mem: the encoded warp."""
    coverage: Float[Tensor, "batch latents rows columns 4"]
    rays: Float[Tensor, "batch latents rows columns 24"]
    geometries: tuple[TokenGeometry, ...] = ()
    """One a clip. Only routed attention needs them."""

    def latent_frames(self, span: slice) -> "Controls":
        return Controls(
            self.anchor[:, span],
            self.coverage[:, span],
            self.rays[:, span],
            tuple(geometry[span] for geometry in self.geometries),
        )

    @staticmethod
    def join(clips: Sequence["Controls"]) -> "Controls":
        anchor, coverage, rays = map(
            torch.cat, zip(*((clip.anchor, clip.coverage, clip.rays) for clip in clips), strict=True)
        )
        return Controls(anchor, coverage, rays, tuple(geometry for clip in clips for geometry in clip.geometries))


def to_tokens(cells: Float[Tensor, "latents channels height width"]) -> Float[Tensor, "1 latents rows columns packed"]:
    return rearrange(cells, "f c (r y) (k x) -> 1 f r k (y x c)", y=PATCH, x=PATCH)


def from_tokens(
    tokens: Float[Tensor, "1 latents rows columns packed"],
) -> Float[Tensor, "latents channels height width"]:
    return rearrange(tokens, "1 f r k (y x c) -> f c (r y) (k x)", y=PATCH, x=PATCH)


def plucker_rays(
    cameras: Cameras, scene_depth: float, size: Size, device: torch.device
) -> Float[Tensor, "views 6 height width"]:
    """Unit direction and moment of each cell's ray, relative to the first camera and in units of scene depth."""
    relative = cameras.relative_to(cameras).resized(size)
    direction = torch.nn.functional.normalize(relative.rays(device), dim=1)
    origin = (relative.centres / scene_depth).to(direction)[..., None, None]
    return torch.cat([direction, origin.expand_as(direction).cross(direction, dim=1)], 1)
