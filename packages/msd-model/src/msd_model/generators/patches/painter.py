"""Painting a window: take the frame that most wants it, paint it into the world, and look again."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float64
from torch import Tensor

from msd_geometry import Cameras, Views, World, limited_size, splat
from msd_geometry.render import Sheet
from msd_model.generators.interface import OnProgress
from msd_model.generators.patches.canvas import Canvas, cell_grid
from msd_model.generators.patches.emptiness import Emptiness
from msd_model.generators.patches.keyframes import KeyframeSelector, walked_to
from msd_model.generators.patches.layers import draw_layers
from msd_model.generators.patches.layout import Schedule, sample_layout
from msd_model.generators.patches.montage import assemble
from msd_model.generators.patches.placements import Projector
from msd_model.generators.patches.relief import make_patch
from msd_model.generators.patches.sources import CPU, SourceViews

CANVAS_PIXELS = 180 * 312
OVERPAINTING_HOLE = 0.4
"""A keyframe with this share to paint goes in front of the window's other patches. A smaller one goes behind."""


class Painter:
    def __init__(
        self, world: World, sources: SourceViews, schedule: Schedule, path: Float64[Tensor, "places 3"], seed: int
    ) -> None:
        """What is painted keeps clear of `path`."""
        self._world = world
        self._sources = sources
        self._schedule = schedule
        self._path = path
        self._random = torch.Generator().manual_seed(seed % 2**63)
        # With no error in their depth, the splat draws the points however far the camera has gone.
        self._every_point = replace(world.observed, depth_error=torch.zeros_like(world.observed.depth_error))

    def paint_window(
        self, cameras: Cameras, selector: KeyframeSelector, earlier: Sequence[Sheet], on_progress: OnProgress
    ) -> list[Views]:
        """The new patches, front to back. All lie behind the `earlier` sheets, which have been filmed already."""
        patches: list[Views] = []
        sheets: list[Sheet] = []
        selector.add(earlier)
        at_first = float(selector.holes().sum())
        while (keyframe := selector.take_keyframe()) is not None:
            index, hole = keyframe
            camera = cameras[[index]]
            place = self._place(camera, sheets) if hole > OVERPAINTING_HOLE else len(sheets)
            patches.insert(place, self.paint(camera, [*earlier, *sheets[:place]], sheets[place:]))
            sheets.insert(place, Sheet.of(patches[place], self._world.unit))
            selector.add([sheets[place]])
            on_progress(1 - float(selector.holes().sum()) / at_first)
        return patches

    def _place(self, camera: Cameras, sheets: Sequence[Sheet]) -> int:
        """In front, but for sheets painted from further back. Seen from there, it would hang like a poster."""
        further_back = [
            at for at, sheet in enumerate(sheets) if walked_to(sheet.camera, camera, self._world.unit).any()
        ]
        return max(further_back, default=-1) + 1

    def paint(self, camera: Cameras, sheets: Sequence[Sheet], replaceable: Sequence[Sheet]) -> Views:
        """A patch that goes behind `sheets` and in front of the `replaceable` ones."""
        small = camera.resized(limited_size(camera.size, CANVAS_PIXELS))
        observed = splat(self._world.observed, small).to(CPU)
        picture = draw_layers(observed, sheets, small, camera.size[1] / small.size[1], replaceable)
        hint = splat(self._every_point, camera.resized(cell_grid(camera.size))).to(CPU)
        canvas = Canvas.of(picture, hint, Emptiness.along(camera, self._sources))
        projector = Projector(self._sources, camera)
        layout = sample_layout(canvas, projector, self._schedule, self._random)
        montage = assemble(canvas, layout, projector, self._random)
        return make_patch(montage, projector, self._world, self._path, self._random)
