"""Calendars: the noise level of every token at every step. σ = 1 is noise and σ = 0 is data."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

CalendarName = Literal["uniform", "hold", "sync", "continuous"]


@dataclass(frozen=True)
class Calendar:
    """A table σ[step, token] with one more row than there are steps. No token rises, and all end at 0."""

    sigma: Float[Tensor, "levels *tokens"]

    def __post_init__(self) -> None:
        if not self.sigma.is_floating_point() or self.sigma.ndim == 0 or len(self.sigma) < 2:
            raise TypeError("a calendar is a floating-point tensor [steps + 1, *tokens] with at least one step")
        falls = (self.sigma[1:] <= self.sigma[:-1]).all()
        if not (falls and (self.start <= 1).all() and (self.sigma[-1] == 0).all()):
            raise ValueError("every token's σ must start at 1 or less, never rise, and end at 0")

    @property
    def start(self) -> Float[Tensor, "*tokens"]:
        """τ, the level at which each token starts."""
        return self.sigma[0]

    @property
    def steps(self) -> int:
        return len(self.sigma) - 1


@dataclass(frozen=True)
class CalendarSettings:
    steps: int = 24
    shift: float = 3.0
    trusted_start: float = 0.85
    """τ of trusted tokens under `hold` and `sync`."""
    trust_threshold: float = 0.5
    continuous_span: float = 0.2
    """Under `continuous`, τ = 1 - span·k."""
    continuous_levels: int = 64

    def __post_init__(self) -> None:
        if self.steps < 1 or self.shift <= 0 or self.continuous_levels < 2:
            raise ValueError("a calendar needs steps >= 1, shift > 0 and continuous_levels >= 2")


def make_calendar(
    name: CalendarName,
    knownness: Float[Tensor, "*tokens"],
    trust: Float[Tensor, "*tokens"],
    settings: CalendarSettings | None = None,
) -> Calendar:
    """Build a named calendar. `hold` and `sync` read `trust`; `continuous` reads `knownness`. Both are 1 where known.

    On the clock u = σ / (shift - (shift - 1)·σ), at progress s, `hold` is at min(u(τ), 1 - s) and the others are at
    max(0, u(τ) - s).
    """
    settings = settings or CalendarSettings()
    shift = settings.shift
    start = _start_level(name, knownness.float(), trust.float(), settings)
    start_clock = start / (start + shift * (1 - start))
    progress = torch.arange(settings.steps + 1, device=start.device) / settings.steps
    progress = progress.reshape(-1, *[1] * start.ndim)
    clock = torch.minimum(start_clock, 1 - progress) if name == "hold" else (start_clock - progress).clamp(min=0)
    sigma = shift * clock / (1 + (shift - 1) * clock)
    # The round trip through the clock is inexact, and a waiting token must sit at exactly τ.
    return Calendar(torch.where(clock == start_clock, start, torch.minimum(sigma, start)))


def _start_level(name: CalendarName, knownness: Tensor, trust: Tensor, settings: CalendarSettings) -> Tensor:
    if name == "uniform":
        return torch.ones_like(knownness)
    if name in ("hold", "sync"):
        return torch.where(trust >= settings.trust_threshold, settings.trusted_start, 1.0)
    if name == "continuous":
        intervals = settings.continuous_levels - 1
        return 1 - settings.continuous_span * (knownness * intervals).round() / intervals
    raise ValueError(f"unknown calendar {name!r}: use one of {', '.join(get_args(CalendarName))}")
