"""From a memory and cameras to the model's inputs. Training and sampling both come through here."""

import torch
from jaxtyping import Float
from torch import Tensor

from msd_evidence import Evidence, pixel_knownness, weigh_evidence
from msd_geometry import Cameras, Memory, splat, tensor_record
from msd_geometry.images import resize_images
from msd_model.codec import Guide, KeyframeCodec, make_guide
from msd_model.controls import Controls, plucker_rays, to_tokens
from msd_schedule import TokenLayout


@tensor_record
class Window:
    """One stretch of video to make. Nothing in it comes from a future frame."""

    memory: Memory
    cameras: Cameras
    """One a frame, the opening's included, at the model's resolution."""
    opening: Float[Tensor, "observed 3 height width"]
    """The observed frames that the video starts with, at any resolution."""


@tensor_record
class Conditioning:
    controls: Controls
    evidence: Evidence
    guide: Guide

    def __post_init__(self) -> None:
        if self.controls.anchor.shape[:-1] != (1, *self.evidence.knownness.shape):
            raise TypeError("the controls and the evidence are of different token grids")


def observe_window(window: Window, layout: TokenLayout) -> tuple[Guide, Evidence]:
    """Splat the frames that the codec reads, and weigh the evidence for each token."""
    frames = layout.encoded_frames(len(window.cameras))
    opening = resize_images(
        window.opening[[frame for frame in frames if frame < len(window.opening)]], window.cameras.size
    )
    warp = splat(window.memory, window.cameras[frames], dict(enumerate(opening)))
    return make_guide(warp, pixel_knownness(warp)), weigh_evidence(warp, layout)


@torch.no_grad()
def build_conditioning(window: Window, codec: KeyframeCodec) -> Conditioning:
    guide, evidence = observe_window(window, codec.layout)
    coverage = codec.layout.pool_to_cells(guide[:, 4])[:, None]
    cameras = window.cameras[codec.layout.latent_frames(len(window.cameras))]
    with torch.autocast(guide.device.type, enabled=False):
        rays = plucker_rays(cameras, window.memory.scene_depth, (coverage.shape[2], coverage.shape[3]), guide.device)
    controls = Controls(to_tokens(codec.encode(guide[:, :4])), to_tokens(coverage), to_tokens(rays))
    return Conditioning(controls, evidence, guide)
