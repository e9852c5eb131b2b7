"""Euler sampling in which every token follows its own noise levels."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from msd_schedule.calendars import Calendar

State = Float[Tensor, "*tokens channels"]
Sigma = Float[Tensor, "*tokens"]


def add_noise(clean: State, noise: State, sigma: Sigma) -> State:
    """x = (1 - σ)·x₀ + σ·ε."""
    return torch.lerp(clean, noise, sigma[..., None].to(clean.dtype))


def euler_step(state: State, velocity: State, sigma: Sigma, next_sigma: Sigma) -> State:
    """Follow the velocity ε - x₀. A token whose level stays keeps its exact value, whatever the model said of it."""
    change = (next_sigma - sigma)[..., None]
    return torch.where(change == 0, state, state + change * velocity).to(state.dtype)


def denoise(
    velocity: Callable[[State, Sigma], State],
    calendar: Calendar,
    anchor: State,
    noise: State,
    on_step: Callable[[State], object] | None = None,
) -> State:
    """Start each token from `anchor` noised to its τ, and run the calendar with one call of `velocity` a step."""
    state = add_noise(anchor, noise, calendar.start)
    for sigma, next_sigma in zip(calendar.sigma[:-1], calendar.sigma[1:], strict=True):
        state = euler_step(state, velocity(state, sigma), sigma, next_sigma)
        if on_step is not None:
            on_step(state)
    return state
