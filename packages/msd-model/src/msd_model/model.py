"""A model: the codec, the transformer, and how they are meant to be sampled."""

import math
from dataclasses import dataclass, field

import torch
from pydantic import Field, JsonValue

from msd_geometry import Settings, Size
from msd_model.codec import KeyframeCodec
from msd_model.dit import DiT
from msd_schedule import CalendarName


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it, in training and in sampling. Emulated, it would be slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


class SamplingDefaults(Settings):
    calendar: CalendarName = "sync"
    shift: float = Field(3.0, gt=0)
    pixels: int = Field(144 * 256, gt=0)
    """The area of the frames that the model was trained on."""


@dataclass(frozen=True)
class Model:
    codec: KeyframeCodec
    dit: DiT
    defaults: SamplingDefaults
    training: dict[str, JsonValue] = field(default_factory=dict)
    """How the weights were made."""

    @property
    def device(self) -> torch.device:
        return self.dit.modulation.device

    def working_size(self, output: Size) -> Size:
        """The size in whole tokens that has about the trained area and the output's shape."""
        token = self.codec.layout.token_pixels
        scale = math.sqrt(self.defaults.pixels / (output[0] * output[1])) / token
        return token * max(1, round(output[0] * scale)), token * max(1, round(output[1] * scale))
