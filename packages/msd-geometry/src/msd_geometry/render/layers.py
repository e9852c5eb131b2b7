"""The observed and the imagined memory, warped together."""

from collections.abc import Sequence

from msd_geometry.cameras import Cameras
from msd_geometry.contracts import tensor_record
from msd_geometry.images import Frames, resize_images
from msd_geometry.render.memory import Memory
from msd_geometry.render.splat import Warp, overlay, splat


@tensor_record
class LayeredWarp:
    observed: Warp
    combined: Warp
    """With the imagined layer over it."""

    def __getitem__(self, frames: slice) -> "LayeredWarp":
        return LayeredWarp(self.observed[frames], self.combined[frames])

    @staticmethod
    def join(parts: Sequence["LayeredWarp"]) -> "LayeredWarp":
        return LayeredWarp(Warp.join([part.observed for part in parts]), Warp.join([part.combined for part in parts]))

    @classmethod
    def over(cls, observed: Warp, imagined: Memory | None, cameras: Cameras) -> "LayeredWarp":
        return cls(observed, observed if imagined is None else overlay(observed, splat(imagined, cameras)))


def warp_layers(
    observed: Memory, imagined: Memory | None, cameras: Cameras, opening: Frames | None = None
) -> LayeredWarp:
    """The first frames of the combined warp are the `opening` pictures, which are wholly known."""
    layers = LayeredWarp.over(splat(observed, cameras), imagined, cameras)
    if opening is not None and len(opening):
        first = layers.combined[: len(opening)]
        first.inverse_depth[:] = first.filled_inverse_depth()
        first.colour[:] = resize_images(opening, cameras.size)
        first.imagined[:] = 0
        for plane in (first.coverage, first.confidence, first.view_cosine, first.magnification):
            plane[:] = 1
    return layers
