"""The small codec: one keyframe of colour and inverse depth to a latent at 1/8 size, and back."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from pydantic import Field
from torch import Tensor, nn

from msd_geometry import Settings
from msd_model.codecs.guide import Guide, Pixels
from msd_schedule import TokenLayout

Latents = Float[Tensor, "frames channels rows columns"]

LATENT_CHANNELS = 16
# Brightness, two colour differences and nearness.
_CELL_MEAN_FROM_PIXEL = ((2.0, 2.0, 2.0, 0.0), (6.0, 0.0, -6.0, 0.0), (-5.0, 10.0, -5.0, 0.0), (0.0, 0.0, 0.0, 7.0))
# Channels with more spread rise out of the noise sooner and weigh more in the loss, so layout comes before detail.
_CHANNEL_GAIN = (1.3, 1.8, 1.8, 2.5) + (1.0,) * (LATENT_CHANNELS - 4)


class CodecConfig(Settings):
    width: int = Field(default=32, ge=4, le=256, multiple_of=4)
    """Channels at half size; they double at each further halving."""


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _conv(channels, channels)
        self.second = _zeroed(_conv(channels, channels))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.second(F.silu(self.first(features))))


def _conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class KeyframeCodec(nn.Module):
    """A latent's first four channels are a fixed mix of its cell's mean pixel, and the rest are learned detail.

    The fixed part gives the diffusion model layout and colour in plain form, and keeps the decoder from shifting them.
    The decoder also sees the warp, and gates it in pixel by pixel.
    """

    layout = TokenLayout("keyframe")
    cell_mean_from_pixel: Tensor
    channel_gain: Tensor

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.config = config
        half = config.width
        quarter = 2 * config.width
        eighth = 4 * config.width
        detail = LATENT_CHANNELS - 4
        self.register_buffer("cell_mean_from_pixel", torch.tensor(_CELL_MEAN_FROM_PIXEL), persistent=False)
        self.register_buffer("channel_gain", torch.tensor(_CHANNEL_GAIN)[:, None, None], persistent=False)
        self.encoder = nn.Sequential(
            nn.Conv2d(4, quarter, 8, stride=4, padding=2),
            _Residual(quarter),
            nn.Conv2d(quarter, eighth, 2, stride=2),
            _Residual(eighth),
            _conv(eighth, detail, 1),
        )
        self.normalise = nn.BatchNorm2d(detail, affine=False, momentum=0.02)
        self.guide_half = nn.Conv2d(6, half, 4, stride=2, padding=1)
        self.guide_quarter = nn.Conv2d(half, quarter, 2, stride=2)
        self.guide_eighth = nn.Conv2d(quarter, eighth, 2, stride=2)
        self.latent_in = _conv(LATENT_CHANNELS, eighth)
        self.up_eighth = nn.Sequential(
            *(_Residual(eighth) for _ in range(3)), _conv(eighth, 4 * quarter, 1), nn.PixelShuffle(2)
        )
        self.up_quarter = nn.Sequential(
            *(_Residual(quarter) for _ in range(2)), _conv(quarter, 4 * half, 1), nn.PixelShuffle(2)
        )
        self.up_half = nn.Sequential(_Residual(half), _zeroed(_conv(half, 4 * 6)), nn.PixelShuffle(2))

    @property
    def device(self) -> torch.device:
        return self.channel_gain.device

    def encode(self, pixels: Pixels) -> Latents:
        centred = (pixels - 0.5).contiguous(memory_format=torch.channels_last)
        detail = self.normalise(self.encoder(4 * centred).float())
        with torch.autocast(pixels.device.type, enabled=False):
            means = F.conv2d(F.avg_pool2d(centred, self.layout.cell_pixels), self.cell_mean_from_pixel[..., None, None])
        return torch.cat([means, detail], 1) * self.channel_gain

    def decode(self, latents: Latents, guide: Guide) -> Pixels:
        latents = (latents / self.channel_gain).contiguous(memory_format=torch.channels_last)
        with torch.autocast(latents.device.type, enabled=False):
            means = F.conv2d(latents[:, :4], self.cell_mean_from_pixel.inverse()[..., None, None])
            coarse = F.interpolate(means, guide.coverage.shape[-2:], mode="bilinear") + 0.5
        warp = guide.pixels.contiguous(memory_format=torch.channels_last)
        coverage = guide.coverage[:, None]
        hints = torch.cat([4 * (warp - coarse) * coverage, coverage, guide.knownness[:, None]], 1)
        half = self.guide_half(hints.contiguous(memory_format=torch.channels_last))
        quarter = self.guide_quarter(F.silu(half))
        features = self.latent_in(latents) + self.guide_eighth(F.silu(quarter))
        output = self.up_half(self.up_quarter(self.up_eighth(features) + quarter) + half).float()
        colour_gate, depth_gate = (torch.sigmoid(output[:, 4:] + 1) * coverage).split(1, 1)
        gate = torch.cat([colour_gate.expand(-1, 3, -1, -1), depth_gate], 1)
        return torch.lerp(coarse + 0.25 * output[:, :4], warp, gate)
