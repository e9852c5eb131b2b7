"""The demo's capture: a procedural room that no model was trained on."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry import Size, Views
from msd_train.clips import scene_seed
from msd_train.scenes import make_scene, render

DEMO_SCENE = 111
LARGEST_SIZE = (1080, 1872)


class DemoCapture:
    """Ray-casts each frame when it is asked for."""

    name = "a generated room"

    def __init__(self, frames: int) -> None:
        seed = scene_seed("held-out", 0, DEMO_SCENE)
        self._scene = make_scene(seed, frames, LARGEST_SIZE, torch.device("cpu"), open_air=False)
        self.cameras = self._scene.cameras

    def images(self, frames: Sequence[int], size: Size) -> Float[Tensor, "views 3 height width"]:
        return self.views(frames, size).images

    def views(self, frames: Sequence[int], size: Size) -> Views:
        return render(self._scene, self.cameras[frames].resized(size))
