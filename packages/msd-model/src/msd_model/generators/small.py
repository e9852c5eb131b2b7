"""The small model: it makes every fourth frame at a small size, and the rest are warped from those."""

import torch

from msd_evidence import PixelEvidence
from msd_geometry.images import Frames
from msd_geometry.render import LayeredWarp
from msd_model.generators.inbetween import keep_imagined, restore_detail, warp_keyframes
from msd_model.generators.interface import WindowState
from msd_model.generators.latent import LatentGenerator


class SmallGenerator(LatentGenerator):
    def compose(self, window: WindowState, frames: range, warps: LayeredWarp, evidence: PixelEvidence) -> Frames:
        stride = self.layout.frame_stride
        before = (frames.start - 1) // stride
        keyframes = window.keyframes[0][[before, before + 1]]
        given = window.generated[0].known[before : before + 2].without_coarse()
        changes = (keyframes.images - given.colour) * given.coverage[:, None]
        after_share = torch.tensor(frames, device=changes.device) / stride - before
        shares = torch.stack([1 - after_share, after_share], 1)
        pictures = warp_keyframes(keyframes, changes, shares, window.cameras[frames], evidence.warp)
        zoom = window.cameras.size[0] / keyframes.cameras.size[0]
        pictures = restore_detail(pictures, evidence.warp, evidence.knownness, zoom)
        return keep_imagined(pictures, window.latest_warp(frames, warps))
