"""The denoiser's surprise at a warp, and the self-correction that takes surprising points out of the memory.

Surprise is a patch's misfit with the observed patches that its own depth points to: in colour, in pattern and in
depth. Its misfit with the nearest patch anywhere says less, since a misplaced table is still a good table.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry import Cameras, Memory, Warp, World, to_nearness
from msd_geometry.images import blur_images, sample_images
from msd_model.generators.patches.canvas import cell_grid
from msd_model.generators.patches.sources import APPEARANCE, CPU, SourceViews, area_mean

PATCH = 2.0
"""In cells: the deviation of a patch's window."""
HIDDEN, INTRUDING = 0.03, 0.04
"""In nearness. A view says nothing of what is this far behind its surface, and refutes what is this far before it."""
FAINT = 0.03
"""A pattern of less contrast than this is noise."""
DOUBTED = 1.1
"""The sum of the three misfits, each from 0 to 1, from which a point is taken out. Its surprise is then a half."""


def warp_surprise(warp: Warp, camera: Cameras, sources: SourceViews) -> Float[Tensor, "rows columns"]:
    """From 0 to 1, for one frame."""
    return _surprise(warp.colour, warp.inverse_depth, camera, sources)


def undoubted_points(world: World, sources: SourceViews) -> Bool[Tensor, "points"]:
    """Each observed view is judged as the warp into its own camera, so a wrong one takes no other's points with it."""
    kept = []
    for index in range(len(world.seen.cameras)):
        view = world.seen[[index]].to(CPU)
        depth, confidence = view.completed(0)
        inverse = torch.where(confidence > 0, world.unit / depth, 0)
        surprise = _surprise(view.images.float(), inverse, view.cameras, sources)
        kept.append(_at_points_of(index, world.observed, surprise) < 0.5)
    return torch.cat(kept)


def _at_points_of(view: int, memory: Memory, cells: Float[Tensor, "rows columns"]) -> Float[Tensor, "points"]:
    points = memory.position[memory.source == view]
    if not len(points):
        return points[:, 0]
    camera = memory.cameras[[view]].resized((cells.shape[0], cells.shape[1]))
    return sample_images(cells[None, None].to(points), camera.project(points.T[None, :, None])[:, :2])[0, 0, 0]


def _surprise(
    colour: Float[Tensor, "1 3 height width"],
    inverse_depth: Float[Tensor, "1 height width"],
    camera: Cameras,
    sources: SourceViews,
) -> Float[Tensor, "rows columns"]:
    size = cell_grid(camera.size)
    covered = (inverse_depth > 0)[:, None].float()
    colour, covered = area_mean(torch.cat([colour * covered, covered], 1), size).split([3, 1], 1)
    colour = colour / covered.clamp(min=1e-6)
    inverse = F.interpolate(inverse_depth[None], size, mode="nearest-exact")[0]
    seen, nearness, in_view = sources.look_at(camera.resized(size).unproject(sources.unit / inverse.clamp(min=1e-3)))
    lead = (nearness - to_nearness(seen[:, APPEARANCE]))[:, None]
    shown = (in_view & (inverse > 0))[:, None] * (1 - seen[:, -1:])

    misfit = ((seen[:, :3] - colour).square().mean(1, keepdim=True).sqrt() / sources.contrast).clamp(max=1)
    misfit += _pattern_misfit(seen[:, :3].mean(1, keepdim=True), colour.mean(1, keepdim=True), shown)
    misfit += (lead / INTRUDING).clamp(0, 1)
    witness = shown * (lead > -HIDDEN)
    total, weight = blur_images(torch.cat([misfit * witness, witness], 1).sum(0, keepdim=True), PATCH)[0]
    surprise: Tensor = total / (2 * DOUBTED * (weight + 0.1))
    return surprise.clamp(max=1)


def _pattern_misfit(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    """The variance of two patches' difference over the sum of their own, which no change of exposure raises much."""
    moments = [torch.ones_like(first), first, second.expand_as(first), first**2 + second**2, (first - second) ** 2]
    sums = blur_images(torch.cat(moments, 1) * weight, PATCH)
    first, second, squares, difference = (sums[:, 1:] / (sums[:, :1] + 1e-3)).split(1, 1)
    spread = (squares - first**2 - second**2).clamp(min=0)
    misfit: Tensor = (difference - (first - second) ** 2) / (spread + FAINT**2)
    return misfit.clamp(0, 1)
