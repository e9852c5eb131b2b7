"""Writing imagined frames into the world, whatever model made them."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry.free_space import FreeSpace, retreat
from msd_geometry.images import blur_images, fill_holes, resize_images
from msd_geometry.splat import Warp, overlay, splat
from msd_geometry.views import Views
from msd_geometry.world import World

IMAGINED_CONFIDENCE = 0.8
SMALLEST_PATCH = 0.003
"""As a share of a frame."""
REFINED_PAST = 1.8
"""An imagined surface seen this much larger than it was painted takes new, finer points."""
OVERSAMPLING = 2
"""Points to a pixel's side. With fewer, the splat's interpolation would soften them."""
DEPTH_BLUR, SEAM_BLUR = 2.0, 2.0
FURTHEST = 1e-3
"""In inverse scene depths."""


def write_back(world: World, frames: Views, known: Warp, path: Float[Tensor, "places 3"]) -> World:
    """Add what `frames` show and the world lacks. `known` is the world from their cameras, and `path` is kept clear.

    A model's frames disagree a little, so each place is taken from one only. The frame with most to add goes first,
    which makes a few whole patches where filming order would make many slivers.
    """
    patches: list[Views] = []
    unused = torch.ones(len(frames.cameras), device=frames.depth.device)
    while True:
        wanted = (known.coverage == 0) | ((known.imagined > 0) & (known.magnification > REFINED_PAST))
        shares = wanted.float().mean((1, 2)) * unused
        if shares.max() < SMALLEST_PATCH:
            return world.with_patches(patches)
        frame = int(shares.argmax())
        unused[frame] = 0
        # What this window's other cameras will show must not be hidden either.
        shown = FreeSpace.seen_by(frames.cameras, torch.where(known.coverage > 0, world.unit / known.inverse_depth, 0))
        patch = _patch(frames[[frame]], known[frame : frame + 1], wanted[frame], world.free + shown, path, world.unit)
        if patch is not None:
            patches.append(patch)
            known = overlay(known, splat(world.lift(patch), frames.cameras), refining=True)


def join_depth(imagined: Float[Tensor, "frames height width"], known: Warp) -> Float[Tensor, "frames height width"]:
    """Imagined inverse depth, in scene depths, bent smoothly so that it meets the known depth at each hole's rim."""
    coverage = known.coverage[:, None]
    nearness, target = (each[:, None] / (1 + each[:, None]) for each in (imagined, known.inverse_depth))
    # Nearness bends the sky and a table top by comparable amounts, which neither depth nor its inverse does.
    bent = nearness + fill_holes((target - nearness) * coverage, coverage, empty=0)
    joined = torch.lerp(blur_images(bent, DEPTH_BLUR), target, coverage).clamp(FURTHEST, 0.97)
    return (joined / (1 - joined))[:, 0]


def _patch(frame: Views, known: Warp, wanted: Tensor, free: FreeSpace, path: Tensor, unit: float) -> Views | None:
    height, width = frame.cameras.size
    camera = frame.cameras.resized((OVERSAMPLING * height, OVERSAMPLING * width))
    coverage = known.coverage[:, None]
    # The frame is continuous with what was observed, but may differ from what other frames painted.
    seam, nearby = blur_images(
        torch.cat([(known.colour - frame.images) * known.imagined[:, None], coverage], 1), SEAM_BLUR
    ).split([3, 1], 1)
    colour = (frame.images + fill_holes(seam / nearby.clamp(min=1e-3), coverage, empty=0)).clamp(0, 1)
    depth = unit / F.interpolate(join_depth(unit / frame.depth, known)[None], camera.size, mode="bilinear")[0]
    # An overlap with what is there leaves no crack when the camera moves.
    new = F.interpolate(F.max_pool2d(wanted[None, None].float(), 5, 1, 2), camera.size)[0] > 0
    placed = retreat(camera, depth * new, free, path, unit)
    inner = F.interpolate(wanted[None, None].float(), camera.size)[0] > 0
    # A rim pixel that had to retreat would lie behind the surface that it was to overlap.
    kept = (placed > 0) & (inner | (placed == depth))
    if (kept & inner).float().mean() < SMALLEST_PATCH:
        return None
    depth = torch.where(kept, placed, depth * ~inner)
    return Views(camera, resize_images(colour, camera.size), depth, IMAGINED_CONFIDENCE * kept).halved()
