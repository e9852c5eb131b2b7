"""Training: which noise levels to draw, and the state and target at them."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from msd_schedule.calendars import Calendar
from msd_schedule.clock import precise
from msd_schedule.sampling import Sigma, State, add_noise, over_channels


@dataclass(frozen=True, eq=False)
class TrainingState:
    state: State
    sigma: Sigma
    velocity: State
    channel_axis: int | None = -1

    def __post_init__(self) -> None:
        if self.velocity.shape != self.state.shape:
            raise TypeError(f"velocity of shape {tuple(self.velocity.shape)} does not match the state")
        try:
            over_channels(self.sigma, self.state, self.channel_axis)
        except ValueError as error:
            raise TypeError(f"sigma: {error}") from error

    @property
    def sample(self) -> State:
        """x₀, the target of a model that predicts it."""
        return (self.state - self._level * self.velocity).to(self.state.dtype)

    @property
    def noise(self) -> State:
        """The target of a model that predicts ε. Below τ = 1, it also holds the anchor's error."""
        return (self.state + (1 - self._level) * self.velocity).to(self.state.dtype)

    def loss(self, predicted_velocity: State) -> Float[Tensor, ""]:
        """Mean squared error over the tokens that have not yet committed."""
        active = (self._level > 0).expand_as(self.state)
        error = torch.where(active, precise(predicted_velocity) - self.velocity, 0)
        return error.square().sum() / active.sum().clamp(min=1)

    @property
    def _level(self) -> Tensor:
        return over_channels(self.sigma, self.state, self.channel_axis)


def anchored_state(
    truth: State, anchor: State, noise: State, start: Sigma, sigma: Sigma, channel_axis: int | None = -1
) -> TrainingState:
    """v = (x_τ - z) / τ and x_σ = z + σ·v, where z is the truth and x_τ the anchor noised to τ = `start`.

    That is the straight line from where sampling starts to the truth. At τ = 1 it is plain flow matching.
    """
    tau, level = (over_channels(each, truth, channel_axis) for each in (start, sigma))
    velocity = (add_noise(precise(anchor), noise, start, channel_axis) - truth) / tau.masked_fill(tau == 0, 1)
    return TrainingState((truth + level * velocity).to(truth.dtype), sigma, velocity.to(truth.dtype), channel_axis)


def draw_sigma(calendar: Calendar, generator: torch.Generator | None = None) -> Float[Tensor, "batch *tokens"]:
    """The levels at a random step, drawn apart for each sample. The calendar's first token axis is the batch."""
    batch = len(calendar.start)
    device = calendar.sigma.device
    steps = torch.randint(calendar.steps, (batch,), generator=generator, device=_drawing_on(generator, device))
    return calendar.sigma[steps.to(device), torch.arange(batch, device=device)]


def draw_capped_sigma(
    like: Tensor, *, spread: float = 0.6, mean: float = 0, scale: float = 1, generator: torch.Generator | None = None
) -> Float[Tensor, "batch *tokens"]:
    """Patch Forcing's levels, in the shape of `like`: each sample has a cap on how clean any of its tokens may be.

    Independent levels would nearly always leave some token almost clean, which sampling from noise never offers.
    With t = 1 - σ, the cap is sigmoid(N(mean, scale²)), and each t is normal about it, with a deviation of
    min(cap / 2, spread), truncated to [0, cap].
    """
    if not (spread > 0 and scale >= 0):
        raise ValueError("spread must be positive, and scale not negative")
    device = _drawing_on(generator, like.device)
    cap = (
        torch.randn(len(like), *[1] * (like.ndim - 1), generator=generator, device=device)
        .mul(scale)
        .add(mean)
        .sigmoid()
    )
    deviation = (cap / 2).clamp(1e-12, spread)
    # The half-normal's inverse distribution function, on the part of it that stays above t = 0.
    share = torch.rand(like.shape, generator=generator, device=device) * torch.erf(cap / deviation / 2**0.5)
    time = cap - deviation * 2**0.5 * torch.erfinv(share)
    return (1 - time).clamp(0, 1).to(like.device)


def _drawing_on(generator: torch.Generator | None, device: torch.device) -> torch.device:
    return device if generator is None else generator.device
