"""Which tokens see the same place: by the memory's depth where it has one, and along their rays where it has not."""

from dataclasses import replace

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from msd_geometry import Cameras, Warp, tensor_record
from msd_schedule import TokenLayout

GUESSES = (2.0, 1.0, 0.5, 0.1)
"""Inverse scene depths at which an unseen token may lie."""
FURTHEST = 1e-3


@tensor_record
class TokenGeometry:
    """Where each token looks. It carries no content."""

    cameras: Cameras
    """One a latent frame, with a pixel for each token, in scene depths from the first."""
    inverse_depth: Float[Tensor, "latents rows columns"]
    """0 where the memory covers under half of the token."""

    def __getitem__(self, latents: slice) -> "TokenGeometry":
        return TokenGeometry(self.cameras[latents], self.inverse_depth[latents])


def token_sight(warp: Warp, cameras: Cameras, scene_depth: float, layout: TokenLayout) -> TokenGeometry:
    """`warp` is of the layout's encoded frames, and `cameras` of its latent frames."""
    coverage = layout.pool_to_tokens(warp.coverage)
    inverse_depth = (layout.pool_to_tokens(warp.inverse_depth) / coverage).clamp(min=FURTHEST)
    relative = cameras.relative_to(cameras).resized((coverage.shape[1], coverage.shape[2]))
    poses = relative.world_from_camera.clone()
    poses[:, :3, 3] /= scene_depth
    return TokenGeometry(replace(relative, world_from_camera=poses), torch.where(coverage >= 0.5, inverse_depth, 0))


def same_place(
    geometry: TokenGeometry, group: Int64[Tensor, "latents rows columns"], groups: int
) -> Float[Tensor, "groups groups"]:
    """How often a token of one group shows what a token of the other does, over all pairs of frames."""
    cameras, known = geometry.cameras, geometry.inverse_depth
    rows, columns = cameras.size
    counts = torch.zeros(groups * groups, dtype=torch.int64, device=known.device)
    with torch.autocast(known.device.type, enabled=False):
        for guess in GUESSES:
            points = cameras.unproject(1 / torch.where(known > 0, known, guess)).transpose(0, 1).flatten(1)
            projected = cameras.project(points[None])
            token = projected[:, 1].clamp(0, rows - 1).long() * columns + projected[:, 0].clamp(0, columns - 1).long()
            pairs = group.flatten() * groups + group.flatten(1).gather(1, token)
            counts += pairs[cameras.in_view(projected)].bincount(minlength=len(counts))
    shared = counts.view(groups, groups) / len(GUESSES)
    return shared + shared.T
