"""A calendar inside an unmodified diffusers pipeline, whose model takes one time for all tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from msd_schedule.calendars import Calendar
from msd_schedule.sampling import over_channels

TOLERANCE = 1e-4


@dataclass(frozen=True)
class StepCallback:
    """Pass it as `callback_on_step_end`. The pipeline keeps its own steps; only each token's start is read."""

    start: Tensor
    """τ, in a shape that broadcasts over the latents."""
    anchor: Tensor
    noise: Tensor

    def __call__(self, pipeline: Any, _step: int, timestep: Tensor, tensors: dict[str, Any]) -> dict[str, Any]:
        latents = tensors["latents"]
        scheduler = pipeline.scheduler
        if latents.shape != self.anchor.shape:
            raise ValueError(
                f"the pipeline's latents are {tuple(latents.shape)}, the anchor {tuple(self.anchor.shape)}"
            )
        signal, spread = _next_mixture(scheduler, timestep)
        waiting = (self.start <= spread / (signal + spread) + TOLERANCE) & (self.start < 1)
        if not waiting.any():
            return tensors
        if hasattr(scheduler, "last_sample"):
            # UniPC's corrector rebuilds the latents from this, which would undo the reset.
            scheduler.last_sample = None
        noised = (signal * self.anchor + spread * self.noise).to(latents)
        return tensors | {"latents": torch.where(waiting.to(latents.device), noised, latents)}


def step_callback(calendar: Calendar, anchor: Tensor, noise: Tensor, channel_axis: int | None = 1) -> StepCallback:
    """Until the pipeline's σ falls below a token's τ, that token is reset to the anchor, noised to the pipeline's σ.

    `anchor` and `noise` have the shape of the pipeline's latents, and the calendar's tokens have that shape without
    `channel_axis`. Give the pipeline the same noise as its `latents`.
    """
    sigma = calendar.sigma.reshape(calendar.steps + 1, -1)
    leading = sigma.amax(1, keepdim=True)
    if ((sigma - torch.minimum(sigma[0], leading)).abs() > TOLERANCE).any():
        raise ValueError(
            "one scalar time cannot follow this calendar: some tokens move at a lower σ than others. It can only "
            "follow one in which every token waits at its start until the rest come down to it, such as `hold`"
        )
    if anchor.shape != noise.shape:
        raise ValueError(f"the anchor is {tuple(anchor.shape)}, and the noise {tuple(noise.shape)}")
    return StepCallback(over_channels(calendar.start, anchor, channel_axis), anchor, noise.to(anchor))


def _next_mixture(scheduler: Any, finished: Tensor) -> tuple[float, float]:
    """a and b of x = a·x₀ + b·ε after this step, as the scheduler itself noises a sample."""
    # An image-to-image pipeline skips the first timesteps, so its count of steps is no index into them.
    times = scheduler.timesteps
    index = getattr(scheduler, "step_index", None)
    timestep = (times[times < finished] if index is None else times[index:])[:1]
    if not len(timestep):
        return 1.0, 0.0
    clean, noise = torch.eye(2, device=timestep.device)[:, None]
    if hasattr(scheduler, "scale_noise"):
        mixed = scheduler.scale_noise(clean, timestep, noise)
    else:
        mixed = scheduler.add_noise(clean, noise, timestep)
    signal, spread = mixed.flatten().tolist()
    return signal, spread
