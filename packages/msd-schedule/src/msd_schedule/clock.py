"""The clock u, which falls evenly from 1 to 0, and its noise level σ = shift·u / (1 + (shift - 1)·u)."""

import math

import torch
from torch import Tensor


def to_sigma(clock: Tensor, shift: float) -> Tensor:
    return shift * clock / (shift * clock + (1 - clock))


def to_clock(sigma: Tensor, shift: float) -> Tensor:
    return sigma / (sigma + shift * (1 - sigma))


def check_timing(steps: int, shift: float) -> None:
    if not (isinstance(steps, int) and steps >= 1 and 0 < shift < math.inf):
        raise ValueError(f"a calendar needs a whole number of steps >= 1 and a shift > 0, not {steps} and {shift}")


def progress(steps: int, tokens: Tensor) -> Tensor:
    """0 to 1, on a new first axis before those of `tokens`."""
    # A GPU multiplies by the reciprocal, which need not end on exactly 1.
    shares = (torch.arange(steps + 1, dtype=tokens.dtype) / steps).to(tokens.device)
    return shares.reshape(-1, *[1] * tokens.ndim)


def precise(values: Tensor) -> Tensor:
    """At least fp32: in bf16, neighbouring levels would be one."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def shares(name: str, values: Tensor) -> Tensor:
    """A mask that must lie in [0, 1], as `precise` numbers."""
    values = precise(values)
    # Compiled code cannot branch on values.
    if not torch.compiler.is_compiling() and not ((values >= -1e-5) & (values <= 1 + 1e-5)).all():
        raise ValueError(f"{name} must lie between 0 and 1; an 8-bit mask needs dividing by 255")
    return values.clamp(0, 1)
