"""The denoiser's surprise at the warp, and the self-correction that takes surprising points out of the memory."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry import Cameras, Memory, Warp, to_nearness
from msd_geometry.images import blur_images, sample_images
from msd_model.generators.patches.canvas import cell_grid
from msd_model.generators.patches.sources import APPEARANCE, Sources, area_mean

PATCH = 2.0
"""In cells: the deviation of a patch's window."""
SAME_SURFACE = 0.03
"""In nearness."""
DOUBTED = 0.5


def surprise(warp: Warp, camera: Cameras, sources: Sources) -> Float[Tensor, "rows columns"]:
    """How badly the observed patches that ought to show each cell explain it, from 0 to 1. For one frame."""
    size = cell_grid(camera.size)
    covered = warp.coverage[:, None]
    planes = area_mean(torch.cat([warp.colour * covered, covered], 1), size)
    colour = planes[:, :3] / planes[:, 3:].clamp(min=1e-6)
    inverse = F.interpolate(warp.inverse_depth[None], size, mode="nearest-exact")[0]
    projected = sources.cameras.project(camera.resized(size).unproject(sources.unit / inverse.clamp(min=1e-3)))
    grid = sources.cameras.resized((sources.cells.shape[2], sources.cells.shape[3]))
    scale = torch.tensor([grid.size[1] / sources.cameras.size[1], grid.size[0] / sources.cameras.size[0]])
    seen = sample_images(sources.cells, projected[:, :2] * scale[:, None, None])
    lead = to_nearness(sources.unit / projected[:, 2:].clamp(min=1e-6)) - to_nearness(seen[:, APPEARANCE, None])
    witness = (sources.cameras.in_view(projected) & (inverse > 0))[:, None] & (lead > -SAME_SURFACE)
    witness = witness * (1 - seen[:, -1:])
    misfit = ((seen[:, :3] - colour).square().mean(1, keepdim=True).sqrt() / sources.contrast).clamp(max=1)
    sums = blur_images(torch.cat([misfit * witness, witness], 1).sum(0, keepdim=True), PATCH)[0]
    return sums[0] / (sums[1] + 0.1)


def undoubted_points(
    memory: Memory, cameras: Cameras, warp: Warp, surprises: Float[Tensor, "frames rows columns"]
) -> Bool[Tensor, "points"]:
    """All but those that some frame shows where it is doubted. What they hid stays."""
    kept = torch.ones(len(memory), dtype=torch.bool, device=memory.position.device)
    doubted = F.interpolate(surprises[None], cameras.size, mode="bilinear")[0] > DOUBTED
    for frame in doubted.flatten(1).any(1).nonzero()[:, 0].tolist():
        shown = (warp.inverse_depth[frame] * doubted[frame]).to(memory.position)
        projected = cameras[[frame]].project(memory.position.T[None, :, None])
        inverse = sample_images(shown[None, None], projected[:, :2], "nearest")[0, 0, 0]
        on_surface = (inverse * projected[0, 2, 0] / memory.scene_depth - 1).abs() < 0.06
        kept &= ~(on_surface & cameras.in_view(projected)[0, 0])
    return kept
