"""Writing imagined frames into the world, whatever model made them."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_geometry.images import blur_images, dilate_images, fill_holes, resize_images
from msd_geometry.render.memory import Memory
from msd_geometry.render.sheets import IMAGINED_CONFIDENCE
from msd_geometry.render.splat import Warp, overlay, splat
from msd_geometry.views import Views, from_nearness, to_nearness
from msd_geometry.world.free_space import FreeSpace, retreat
from msd_geometry.world.world import World

SMALLEST_PATCH = 0.003
"""As a share of a frame."""
OVERSAMPLING = 2
"""Points to a pixel's side. With fewer, the splat's interpolation would soften them."""
FINE_ENOUGH = 360 * 640
"""A frame of this many pixels is not oversampled."""
DEPTH_BLUR, SEAM_BLUR = 2.0, 3.0
INHERITED = 0.6
"""The share of a coarse surface's colour that its finer points keep. All of it would average out to fog."""
FURTHEST = 1e-3
"""In inverse scene depths."""


def write_back(world: World, frames: Views, known: Warp, path: Float[Tensor, "places 3"]) -> World:
    """Add what `frames` show and the world lacks. `known` is the world from their cameras, and `path` is kept clear.

    A model's frames disagree a little, so each place is taken from one only. The frame with most to add goes first,
    which makes a few whole patches where filming order would make many slivers.
    """
    patches: list[Views] = []
    layers: list[Memory] = []
    unused = torch.ones(len(frames.cameras), device=frames.depth.device)
    while True:
        wanted = (known.coverage == 0) | known.too_coarse
        shares = wanted.float().mean((1, 2)) * unused
        if shares.max() < SMALLEST_PATCH:
            return world.with_patches(patches, layers)
        frame = int(shares.argmax())
        unused[frame] = 0
        # What this window's other cameras will show must not be hidden either.
        shown = FreeSpace.seen_by(frames.cameras, known.depth(world.unit))
        free = world.free_around(frames.cameras[[frame]]) + shown
        patch = _patch(frames[[frame]], known[frame : frame + 1], wanted[frame], free, path, world.unit)
        if patch is not None:
            patches.append(patch)
            layers.append(world.lift(patch))
            if unused.any():
                known = overlay(known, splat(layers[-1], frames.cameras), refining=True)


def join_depth(imagined: Float[Tensor, "frames height width"], known: Warp) -> Float[Tensor, "frames height width"]:
    """Imagined inverse depth, in scene depths, bent smoothly so that it meets the known depth at each hole's rim."""
    coverage = known.coverage[:, None]
    nearness, target = (to_nearness(each[:, None]) for each in (imagined, known.inverse_depth))
    # Nearness bends the sky and a table top by comparable amounts, which neither depth nor its inverse does.
    bent = nearness + fill_holes((target - nearness) * coverage, coverage, empty=0)
    return from_nearness(torch.lerp(blur_images(bent, DEPTH_BLUR), target, coverage), FURTHEST)[:, 0]


def _patch(frame: Views, known: Warp, wanted: Tensor, free: FreeSpace, path: Tensor, unit: float) -> Views | None:
    height, width = frame.cameras.size
    factor = OVERSAMPLING if height * width < FINE_ENOUGH else 1
    camera = frame.cameras.resized((factor * height, factor * width))
    coverage = known.coverage[:, None]
    # The frame is continuous with what was observed, but may differ from what other frames painted.
    differs = (known.colour - frame.images) * torch.where(known.too_coarse, INHERITED, known.imagined)[:, None]
    seam, nearby = blur_images(torch.cat([differs, coverage], 1), SEAM_BLUR).split([3, 1], 1)
    colour = (frame.images + fill_holes(seam / nearby.clamp(min=1e-3), coverage, empty=0)).clamp(0, 1)
    depth = unit / F.interpolate(join_depth(unit / frame.depth, known)[None], camera.size, mode="bilinear")[0]
    # An overlap with what is there leaves no crack when the camera moves.
    new = F.interpolate(dilate_images(wanted[None, None].float(), 2), camera.size)[0] > 0
    placed = retreat(camera, depth * new, free, path, unit)
    inner = F.interpolate(wanted[None, None].float(), camera.size)[0] > 0
    # A rim pixel that had to retreat would lie behind the surface that it was to overlap.
    kept = (placed > 0) & (inner | (placed == depth))
    if (kept & inner).float().mean() < SMALLEST_PATCH:
        return None
    depth = torch.where(kept, placed, depth * ~inner)
    colour = resize_images(colour, camera.size)
    return Views(camera, colour, depth, IMAGINED_CONFIDENCE * kept).halved()
