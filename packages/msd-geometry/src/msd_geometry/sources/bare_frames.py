"""Depth for generated frames, whose cameras are known, when their model gives none."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from msd_geometry.cameras import Size
from msd_geometry.captures import Capture, Frame, Lens
from msd_geometry.images import resize_images
from msd_geometry.sources.interface import GeometrySource, Observation
from msd_geometry.sources.stereo import Stereo
from msd_geometry.sources.vggt import Vggt, vggt_is_installed
from msd_geometry.views import Views, scene_depth


def source_for_bare_frames(in_use: GeometrySource | None, name: str, device: torch.device) -> GeometrySource:
    """The source in use if it can measure depth by itself, and otherwise the best one that can."""
    if isinstance(in_use, Stereo | Vggt):
        return in_use
    return Vggt(device) if name == "vggt" or (name == "auto" and vggt_is_installed()) else Stereo()


def depth_of_frames(frames: Views, source: GeometrySource, unit: float) -> Views:
    """The frames with whole depth. Theirs may be 0 anywhere, and where it is not, it fixes the scale."""
    cameras = frames.cameras
    images = frames.images.cpu()
    listed = [
        Frame(
            f"generated frame {index}", cameras.size, partial(_resized, images[index]), Lens(cameras.size, *lens), pose
        )
        for index, (lens, pose) in enumerate(zip(cameras.intrinsics.tolist(), cameras.world_from_camera, strict=True))
    ]
    observation = Observation(Capture("the generated frames", listed), range(len(listed)))
    depth = source.measure(observation, cameras.size).depth.to(frames.depth)
    known = frames.depth > 0
    scale = (frames.depth / depth)[known].median() if known.any() else unit / scene_depth(depth)
    return replace(frames, depth=depth * scale)


def _resized(image: Tensor, size: Size) -> Tensor:
    return resize_images(image[None], size)[0]
