"""From a memory and cameras to the model's inputs. Training and sampling both come through here."""

import torch
from jaxtyping import Float
from torch import Tensor

from msd_evidence import Evidence, token_sight, weigh_evidence
from msd_geometry import Cameras, Memory, Warp, overlay, splat, tensor_record
from msd_geometry.images import resize_images
from msd_geometry.splat import pass_through
from msd_model.codec import Guide, make_guide
from msd_model.controls import Controls, plucker_rays, to_tokens
from msd_model.model import Codec
from msd_schedule import TokenLayout


@tensor_record
class Window:
    """One stretch of video to make. Nothing in it comes from a future frame."""

    memory: Memory
    cameras: Cameras
    """One a frame, the opening's included, at the model's resolution."""
    opening: Float[Tensor, "observed 3 height width"]
    """The frames that it starts with, at any resolution."""
    imagined: Memory | None = None
    """What earlier windows wrote back."""


@tensor_record
class Conditioning:
    controls: Controls
    evidence: Evidence
    guide: Guide
    warp: Warp

    def __post_init__(self) -> None:
        if self.controls.anchor.shape[:-1] != (1, *self.evidence.knownness.shape):
            raise TypeError("the controls and the evidence are of different token grids")


def warp_window(window: Window, layout: TokenLayout) -> Warp:
    """The frames that the codec reads, as the memory shows them."""
    frames = layout.encoded_frames(len(window.cameras))
    warp = splat(window.memory, window.cameras[frames])
    if window.imagined is not None:
        warp = overlay(warp, splat(window.imagined, window.cameras[frames]))
    opening = window.opening[[frame for frame in frames if frame < len(window.opening)]]
    return pass_through(warp, resize_images(opening, window.cameras.size))


def build_conditioning(window: Window, codec: Codec) -> Conditioning:
    return condition_on(warp_window(window, codec.layout), window, codec)


@torch.no_grad()
def condition_on(warp: Warp, window: Window, codec: Codec) -> Conditioning:
    shown = warp.without_coarse()
    guide = make_guide(shown)
    evidence = weigh_evidence(shown, codec.layout)
    controls = make_controls(to_tokens(codec.encode(guide[:, :4])), warp, shown.coverage, window, codec.layout)
    return Conditioning(controls, evidence, guide, warp)


def make_controls(anchor: Tensor, warp: Warp, coverage: Tensor, window: Window, layout: TokenLayout) -> Controls:
    """`coverage` is that of the frames which `anchor` encodes. Routing also uses the depth that they leave out."""
    cells = layout.pool_to_cells(coverage)[:, None]
    cameras = window.cameras[layout.latent_frames(len(window.cameras))]
    unit = window.memory.scene_depth
    with torch.autocast(anchor.device.type, enabled=False):
        rays = plucker_rays(cameras, unit, (cells.shape[2], cells.shape[3]), anchor.device)
    return Controls(anchor, to_tokens(cells), to_tokens(rays), (token_sight(warp, cameras, unit, layout),))
