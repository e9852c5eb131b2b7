"""From a memory and cameras to the model's inputs. Training and sampling both come through here."""

import torch
from jaxtyping import Float
from torch import Tensor

from msd_evidence import Evidence, PixelEvidence, token_sight, trust_regions, weigh_pixels
from msd_geometry import Cameras, Memory, Warp, tensor_record
from msd_geometry.render import warp_layers
from msd_model.codecs.guide import Guide, make_guide
from msd_model.dit.controls import Controls, plucker_rays, to_tokens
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
    opening = window.opening[[frame for frame in frames if frame < len(window.opening)]]
    return warp_layers(window.memory, window.imagined, window.cameras[frames], opening).combined


def build_conditioning(window: Window, codec: Codec) -> Conditioning:
    return condition_on(warp_window(window, codec.layout), window, codec)


@torch.no_grad()
def condition_on(warp: Warp, window: Window, codec: Codec, shown: PixelEvidence | None = None) -> Conditioning:
    """`shown` is `weigh_pixels(warp)`, if the caller has it already."""
    shown = shown or weigh_pixels(warp)
    guide = make_guide(shown.warp, shown.knownness)
    evidence = trust_regions(codec.layout.pool_to_tokens(shown.knownness))
    controls = make_controls(to_tokens(codec.encode(guide.pixels)), warp, guide.coverage, window, codec.layout)
    return Conditioning(controls, evidence, guide, warp)


def make_controls(anchor: Tensor, warp: Warp, coverage: Tensor, window: Window, layout: TokenLayout) -> Controls:
    """`coverage` is that of the frames which `anchor` encodes. Routing also uses the depth that they leave out."""
    cells = layout.pool_to_cells(coverage)[:, None]
    cameras = window.cameras[layout.latent_frames(len(window.cameras))]
    unit = window.memory.scene_depth
    with torch.autocast(anchor.device.type, enabled=False):
        rays = plucker_rays(cameras, unit, (cells.shape[2], cells.shape[3]), anchor.device)
    return Controls(anchor, to_tokens(cells), to_tokens(rays), (token_sight(warp, cameras, unit, layout),))
