"""Wan, fine-tuned: it decodes every frame, so there is nothing in between."""

from msd_evidence import PixelEvidence
from msd_geometry.images import Frames, resize_images
from msd_geometry.render import LayeredWarp
from msd_model.generators.inbetween import restore_detail
from msd_model.generators.interface import WindowState
from msd_model.generators.latent import LatentGenerator

AUTOENCODER_BLUR = 2.0
"""In pixels: about the finest detail that Wan's autoencoder keeps."""


class WanGenerator(LatentGenerator):
    def compose(self, window: WindowState, frames: range, warps: LayeredWarp, evidence: PixelEvidence) -> Frames:
        decoded = window.generated[0].frames.colour[frames.start : frames.stop]
        pictures = resize_images(decoded, window.cameras.size)
        if not self.restore_detail:
            return pictures
        zoom = max(window.cameras.size[0] / decoded.shape[2], AUTOENCODER_BLUR)
        return restore_detail(pictures, evidence.warp, evidence.knownness, zoom)
