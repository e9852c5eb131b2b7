"""Sampling with a model that takes a noise level for each token.

A state is x = (1 - σ)·x₀ + σ·ε. It has the shape of the calendar's tokens, with channels on `channel_axis`, or with
none if that is None.
"""

from collections.abc import Callable
from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from msd_schedule.calendars import Calendar
from msd_schedule.clock import precise

State = Float[Tensor, "*state"]
Sigma = Float[Tensor, "*tokens"]
Prediction = Literal["velocity", "noise", "sample"]
"""ε - x₀, ε, or x₀."""
Solver = Literal["euler", "heun"]


def over_channels(sigma: Sigma, state: State, channel_axis: int | None) -> Tensor:
    """σ in a shape that broadcasts over the state. An axis of length 1 is shared, but none may be missing."""
    spread = sigma if channel_axis is None else sigma.unsqueeze(channel_axis)
    if spread.ndim != state.ndim or any(
        ours not in (1, theirs) for ours, theirs in zip(spread.shape, state.shape, strict=True)
    ):
        raise ValueError(
            f"tokens of shape {tuple(sigma.shape)} do not fit a state of shape {tuple(state.shape)} "
            f"with channel_axis={channel_axis}"
        )
    return precise(spread).to(state.device)


def add_noise(clean: State, noise: State, sigma: Sigma, channel_axis: int | None = -1) -> State:
    level = over_channels(sigma, noise, channel_axis)
    return ((1 - level) * clean + level * noise).to(clean.dtype)


def to_velocity(
    output: State, state: State, sigma: Sigma, prediction: Prediction, channel_axis: int | None = -1
) -> State:
    """ε - x₀ from what the model predicts. It is 0 where that says nothing: noise at σ = 1, a sample at σ = 0."""
    if prediction == "velocity":
        return output
    if prediction not in get_args(Prediction):
        raise ValueError(f"unknown prediction {prediction!r}: use one of {', '.join(get_args(Prediction))}")
    level = over_channels(sigma, state, channel_axis)
    gap = precise(output) - precise(state)
    distance = 1 - level if prediction == "noise" else -level
    return torch.where(distance == 0, 0, gap / distance.masked_fill(distance == 0, 1))


def euler_step(state: State, velocity: State, sigma: Sigma, next_sigma: Sigma, channel_axis: int | None = -1) -> State:
    """Follow the velocity ε - x₀. A token whose level stays keeps its exact value, whatever the model said of it."""
    change = over_channels(precise(next_sigma) - precise(sigma), state, channel_axis)
    return torch.where(change == 0, state, state + change * velocity).to(state.dtype)


def denoise(
    velocity: Callable[[State, Sigma], State],
    calendar: Calendar,
    anchor: State,
    noise: State,
    on_step: Callable[[State], object] | None = None,
    *,
    prediction: Prediction = "velocity",
    solver: Solver = "euler",
    channel_axis: int | None = -1,
) -> State:
    """Start each token from `anchor` noised to its τ, and run the calendar.

    `velocity(state, sigma)` is the model, whatever its `prediction`. It is called once a step, or by Heun's
    second-order method twice, but for the last. It gets the state in the anchor's dtype, though the steps add up in
    at least fp32.
    """
    if solver not in get_args(Solver):
        raise ValueError(f"unknown solver {solver!r}: use one of {', '.join(get_args(Solver))}")
    if prediction == "noise" and not torch.compiler.is_compiling() and (calendar.start == 1).any():
        raise ValueError("at σ = 1 the predicted noise is the state itself: use calendar.capped(0.98) or the like")

    def slope(state: State, sigma: Sigma) -> State:
        output = velocity(state.to(anchor.dtype), sigma)
        if output.shape != state.shape:
            raise ValueError(f"the model gave {tuple(output.shape)} for a state of shape {tuple(state.shape)}")
        return to_velocity(output, state, sigma, prediction, channel_axis)

    levels = calendar.sigma.to(noise.device)
    state = add_noise(precise(anchor), noise, levels[0], channel_axis)
    for step in range(calendar.steps):
        sigma = levels[step]
        next_sigma = levels[step + 1]
        direction = slope(state, sigma)
        if solver == "heun" and step + 1 < calendar.steps:
            ahead = slope(euler_step(state, direction, sigma, next_sigma, channel_axis), next_sigma)
            # No model is trained to move a token that has reached 0.
            lands = over_channels(next_sigma, state, channel_axis) == 0
            direction = torch.where(lands, direction, (precise(direction) + ahead) / 2)
        state = euler_step(state, direction, sigma, next_sigma, channel_axis)
        if on_step is not None:
            on_step(state)
    return state.to(anchor.dtype)
