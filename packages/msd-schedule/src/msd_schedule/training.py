"""Anchored training: states on the straight line from the noised anchor to the truth."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, jaxtyped
from torch import Tensor

from msd_schedule.sampling import Sigma, State, add_noise


@dataclass(frozen=True)
class TrainingState:
    state: State
    sigma: Sigma
    velocity: State

    def __post_init__(self) -> None:
        with jaxtyped("context"):
            for name, annotation in self.__annotations__.items():
                if not isinstance(value := getattr(self, name), annotation):
                    raise TypeError(f"{name} of shape {tuple(value.shape)} does not match the other fields")

    def loss(self, predicted_velocity: State) -> Float[Tensor, ""]:
        """Mean squared error over the tokens that have not yet committed."""
        active = self.sigma > 0
        error = (predicted_velocity - self.velocity).square().mean(-1)
        return torch.where(active, error, 0).sum() / active.sum().clamp(min=1)


def anchored_state(truth: State, anchor: State, noise: State, start: Sigma, sigma: Sigma) -> TrainingState:
    """v = (x_τ - z) / τ and x_σ = z + σ·v, where x_τ is the anchor noised to τ = `start`.

    At τ = 1 this is plain flow matching.
    """
    tau = torch.where(start > 0, start, 1)[..., None]
    velocity = (add_noise(anchor, noise, start) - truth) / tau
    return TrainingState(truth + sigma[..., None] * velocity, sigma, velocity)
