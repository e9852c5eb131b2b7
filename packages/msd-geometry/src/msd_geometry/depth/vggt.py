"""VGGT (Wang et al., 2025) as a source: cameras and depth from one forward pass, in a world of its own choosing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from msd_geometry.cameras import Cameras, Size
from msd_geometry.captures.capture import Capture
from msd_geometry.captures.lens import Lens
from msd_geometry.contracts import InputError
from msd_geometry.depth.completion import enlarge_planes
from msd_geometry.depth.interface import DepthSource
from msd_geometry.features.observation import Observation
from msd_geometry.poses.interface import Placement
from msd_geometry.poses.placing import placed_frame
from msd_geometry.rigid import make_poses, nearest_rotation, umeyama
from msd_geometry.views import UNCONFIRMED, Views, scene_depth

INSTALL = "pip install --no-deps git+https://github.com/facebookresearch/vggt.git"
WEIGHTS, WEIGHTS_VARIABLE = "facebook/VGGT-1B", "MSD_VGGT_WEIGHTS"
LONG_SIDE, PATCH = 518, 14
SURE_ERROR, UNSURE_ERROR = 0.01, 0.05
SHORTEST_BASELINE = 1e-3
"""In scene depths. Cameras closer together than this do not tell the scale."""


def vggt_is_installed() -> bool:
    try:
        return find_spec("vggt.models.vggt") is not None
    except ModuleNotFoundError:
        return False


@dataclass(frozen=True)
class _Prediction:
    cameras: Cameras
    depth: Tensor
    certainty: Tensor
    """From 0 to 1, which is the median pixel's and above."""


class Vggt(DepthSource):
    """A pose source too. One forward pass serves both."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._weights = os.environ.get(WEIGHTS_VARIABLE, WEIGHTS)
        self._latest: tuple[Tensor, _Prediction] | None = None
        self.name = f"VGGT ({self._weights})"

    def suits(self, capture: Capture | None, observed: Sequence[int]) -> bool:
        return (capture is None or not capture.exact) and vggt_is_installed()

    def locate(self, observation: Observation) -> Placement:
        capture = observation.capture
        predicted = self._predict(observation)
        frames, depths = {}, {}
        for view, frame in enumerate(observation.frames):
            lens = Lens(predicted.cameras.size, *predicted.cameras.intrinsics[view].tolist())
            frames[frame] = placed_frame(capture, frame, predicted.cameras.world_from_camera[view], lens)
            depths[frame] = scene_depth(predicted.depth[view])
        return Placement(frames, depths, "VGGT")

    def measure(self, observation: Observation, size: Size) -> Views:
        predicted = self._predict(observation)
        given = observation.cameras(size)
        poses = predicted.cameras.world_from_camera
        similarity = umeyama(poses, given.world_from_camera, _scale_of_a_pan(observation, given, predicted))
        if not similarity.scale > 0:
            raise InputError(f"{observation.capture.name}: its cameras move against the way that VGGT sees them move")
        # Depth is consistent with VGGT's own cameras, so those lift it, and the given ones only set the world.
        cameras = replace(predicted.cameras, world_from_camera=similarity(poses)).resized(size)
        images = observation.capture.images(observation.frames, size)
        planes = torch.stack([1 / (similarity.scale * predicted.depth), predicted.certainty], 1)
        inverse, certainty = enlarge_planes(planes, images)
        confidence = UNCONFIRMED + (1 - UNCONFIRMED) * certainty
        return Views(cameras, images, 1 / inverse, confidence, UNSURE_ERROR + (SURE_ERROR - UNSURE_ERROR) * certainty)

    def network(self) -> Any:
        if not vggt_is_installed():
            raise InputError(f"--geometry vggt: VGGT is not installed; install it with: {INSTALL}")
        try:
            return _loaded(import_module("vggt.models.vggt").VGGT, self._weights)
        except Exception as error:
            raise InputError(
                f"VGGT's weights {self._weights} cannot be loaded: {str(error).partition(chr(10))[0]}. "
                f"Set {WEIGHTS_VARIABLE} to a hub id or a folder that has them, or use --geometry stereo"
            ) from error

    def _predict(self, observation: Observation) -> _Prediction:
        size = _input_size(observation.capture.size)
        images = observation.capture.images(observation.frames, size)
        if self._latest is None or not torch.equal(self._latest[0], images):
            self._latest = images, self._forward(images, observation.capture.name)
        return self._latest[1]

    @torch.no_grad()
    def _forward(self, images: Tensor, name: str) -> _Prediction:
        size = (images.shape[2], images.shape[3])
        on_gpu = self.device.type == "cuda"
        network = self.network().to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=on_gpu and torch.cuda.is_bf16_supported()):
            output = network(images[None].to(self.device))
        network.to("cpu")  # its 5 GB are needed for sampling
        decode = import_module("vggt.utils.pose_enc").pose_encoding_to_extri_intri
        camera_from_world, matrices = (part[0].double().cpu() for part in decode(output["pose_enc"].float(), size))
        depth = output["depth"][0, ..., 0].float().cpu()
        excess = output["depth_conf"][0].float().cpu() - 1
        # VGGT puts pixel centres at whole numbers.
        intrinsics = matrices[:, [0, 1, 0, 1], [0, 1, 2, 2]] + torch.tensor([0, 0, 0.5, 0.5])
        focals = intrinsics[:, :2] / LONG_SIDE
        if not (camera_from_world.isfinite().all() and ((focals > 0.1) & (focals < 50)).all()):
            raise InputError(f"{name}: VGGT gave cameras that are not finite or plausible; try --geometry stereo")
        if not (depth.isfinite() & (depth > 0) & excess.isfinite()).all():
            raise InputError(f"{name}: VGGT gave depth that is not finite and positive; try --geometry stereo")
        poses = make_poses(nearest_rotation(camera_from_world[..., :3]), camera_from_world[..., 3]).inverse()
        # The raw confidence has no fixed scale: whole scenes come out near 1, and others near 20.
        certainty = ((excess + 1e-6) / (excess.median() + 1e-6)).clamp(0, 1).sqrt()
        return _Prediction(Cameras(poses, intrinsics, size), depth, certainty)


@lru_cache(1)
def _loaded(kind: Any, weights: str) -> Any:
    return kind.from_pretrained(weights).eval()


def _input_size(size: Sequence[int]) -> Size:
    height, width = (PATCH * max(1, round(side * LONG_SIDE / max(size) / PATCH)) for side in size)
    return height, width


def _scale_of_a_pan(observation: Observation, given: Cameras, predicted: _Prediction) -> float | None:
    """None if the cameras move enough to tell the scale themselves."""
    capture, frames = observation.capture, observation.frames
    given_span, span = (
        float((each.centres - each.centres[0]).norm(dim=1).max()) for each in (given, predicted.cameras)
    )
    if given_span > 0 and span > SHORTEST_BASELINE * scene_depth(predicted.depth):
        return None
    if capture.has_depth(frames) and (own := capture.depth(frames, given.size)).any():
        return float((own / F.interpolate(predicted.depth[None], given.size)[0])[own > 0].median())
    return max(1, 100 * given_span / scene_depth(predicted.depth))
