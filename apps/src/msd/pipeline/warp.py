"""The first two stages: the world's warp into some cameras, and the evidence that it gives."""

from itertools import groupby

from msd_evidence import PixelEvidence, weigh_pixels
from msd_geometry import Memory, Warp
from msd_geometry.render import LayeredWarp, warp_layers
from msd_model.generators import Chunk, WindowState


def warp(window: WindowState, chunk: Chunk) -> LayeredWarp:
    """The world as it now is. Frames that open the window pass through."""
    opening = window.opening[[frame for frame in chunk.frames if frame < len(window.opening)]]
    return warp_layers(window.world.observed, window.world.imagined, chunk.cameras, opening)


class OutputWarps:
    """The output frames' warps of the world as a window found it. None is made twice: a chunk's is kept for them."""

    def __init__(self) -> None:
        self._memory: Memory | None = None
        self._whole: dict[int, tuple[LayeredWarp, PixelEvidence]] = {}
        self._observed: dict[int, Warp] = {}

    def keep(self, window: WindowState, chunk: Chunk, warps: LayeredWarp, evidence: PixelEvidence) -> None:
        self._follow(window)
        for index, frame in enumerate(chunk.frames):
            one = slice(index, index + 1)
            if frame < len(window.cameras) and chunk.cameras[one].equals(window.cameras[[frame]]):
                if window.world.imagined is window.earlier:
                    self._whole[frame] = warps[one], evidence[one]
                else:
                    self._observed[frame] = warps.observed[one]

    def of(self, window: WindowState, frames: range) -> tuple[LayeredWarp, PixelEvidence]:
        self._follow(window)
        parts = []
        for kept, run in groupby(frames, lambda frame: frame in self._whole or frame in self._observed):
            if kept:
                parts += [self._kept(window, frame) for frame in run]
            else:
                parts.append(_weighed(warp_layers(window.world.observed, window.earlier, window.cameras[list(run)])))
        if len(parts) == 1:
            return parts[0]
        warps, evidence = zip(*parts, strict=True)
        return LayeredWarp.join(warps), PixelEvidence.join(evidence)

    def _kept(self, window: WindowState, frame: int) -> tuple[LayeredWarp, PixelEvidence]:
        if frame in self._whole:
            return self._whole.pop(frame)
        return _weighed(LayeredWarp.over(self._observed.pop(frame), window.earlier, window.cameras[[frame]]))

    def _follow(self, window: WindowState) -> None:
        """Self-correction can take points out of the memory, and what was kept is then of another."""
        if window.world.observed is not self._memory:
            self._memory = window.world.observed
            self._whole.clear()
            self._observed.clear()


def _weighed(warps: LayeredWarp) -> tuple[LayeredWarp, PixelEvidence]:
    return warps, weigh_pixels(warps.combined)
