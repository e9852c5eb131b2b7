"""Sampling one window's keyframes."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from msd_geometry import Settings, tensor_record
from msd_model.codec import from_pixels
from msd_model.conditioning import Conditioning
from msd_model.controls import from_tokens
from msd_model.model import Model, mixed_precision
from msd_schedule import CalendarName, CalendarSettings, denoise, make_calendar

TOKENS_WORTH_COMPILING = 16_384
"""A smaller clip is sampled before compilation would have finished."""


class SamplerSettings(Settings):
    calendar: CalendarName | None = None
    """Who commits when. By default, the calendar that the checkpoint names."""
    steps: int = Field(24, ge=1, le=1000)
    """Forward passes of the transformer."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same video."""


@tensor_record
class Keyframes:
    colour: Float[Tensor, "latents 3 height width"]
    inverse_depth: Float[Tensor, "latents height width"] | None
    """Scene depth over depth; None from a model that predicts no depth."""


@torch.no_grad()
def sample_keyframes(
    model: Model,
    conditioning: Conditioning,
    settings: SamplerSettings,
    on_step: Callable[[Tensor], object] | None = None,
) -> Keyframes:
    controls, evidence = conditioning.controls, conditioning.evidence
    name, timing = settings.calendar or model.defaults.calendar, CalendarSettings(settings.steps, model.defaults.shift)
    calendar = make_calendar(name, evidence.knownness[None], evidence.trust[None], timing)
    # Drawn on the CPU, so that a seed means the same noise on every device.
    noise = torch.randn(controls.anchor.shape, generator=torch.Generator().manual_seed(settings.seed)).to(model.device)
    if model.device.type == "cuda" and evidence.knownness.numel() >= TOKENS_WORTH_COMPILING:
        model.dit.compile_blocks()
    with mixed_precision(model.device):
        context = model.dit.prepare(controls)
        tokens = denoise(
            lambda state, sigma: model.dit(state, sigma, context), calendar, controls.anchor, noise, on_step
        )
    # A model with no warp channel meets the memory only in its starting state, so its decoder is not guided either.
    guide = conditioning.guide if model.dit.config.warp else torch.zeros_like(conditioning.guide)
    return Keyframes(*from_pixels(model.codec.decode(from_tokens(tokens), guide)))
