"""Perceptual distance: one minus the cosine between DINOv2's patch features of two pictures."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from safetensors import SafetensorError
from torch import Tensor

from msd_geometry import limited_size
from msd_geometry.files import as_input_error
from msd_geometry.images import Frames, resize_images
from msd_model import hub

PATCH = 14
PIXELS = 224 * 392
_MEAN_AND_SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Perception:
    def __init__(self, source: str, device: torch.device) -> None:
        from transformers import Dinov2Model

        folder = hub.fetch(source, ["config.json", "model.safetensors"], "--perceptual")
        with as_input_error(folder, SafetensorError):
            self._network = Dinov2Model.from_pretrained(folder, device_map=device, **hub.AS_IT_LIES)

    @torch.no_grad()
    def features(self, frames: Frames) -> Float[Tensor, "frames patches channels"]:
        height, width = (
            PATCH * round(side / PATCH) for side in limited_size((frames.shape[2], frames.shape[3]), PIXELS)
        )
        mean, spread = _MEAN_AND_SPREAD.to(self._network.device)
        inputs = (resize_images(frames.to(mean), (height, width)) - mean) / spread
        return F.normalize(
            torch.cat([self._network(each).last_hidden_state[:, 1:] for each in inputs.split(4)]), dim=-1
        )

    def distance(self, frames: Frames, true_features: Tensor) -> float:
        return 1 - float((self.features(frames) * true_features).sum(-1).mean())
