"""Schedules from the literature, as calendars. Masks and the shift are named, since their conventions differ."""

from collections.abc import Sequence

import torch
from jaxtyping import Shaped
from torch import Tensor

from msd_schedule.calendars import Calendar
from msd_schedule.clock import check_timing, progress, shares, to_clock, to_sigma


def strength_calendar(*, change: Shaped[Tensor, "*tokens"], steps: int, shift: float) -> Calendar:
    """Differential Diffusion. `change` is 1 to generate and 0 to keep: a token moves for that share of the steps."""
    check_timing(steps, shift)
    change = shares("change", change)
    return Calendar(to_sigma(torch.minimum(change, 1 - progress(steps, change)), shift))


def dual_clock_calendar(
    *, guided: Shaped[Tensor, "*tokens"], free_start: float, guided_start: float, steps: int, shift: float
) -> Calendar:
    """Time-to-Move. All start from the noised anchor, and tokens where `guided` is 1 keep to it for longer.

    Both starts are levels of σ: the paper's weak clock, and its lower, strong one.
    """
    check_timing(steps, shift)
    if not 0 <= guided_start <= free_start <= 1:
        raise ValueError("a dual clock needs 0 <= guided_start <= free_start <= 1, where 1 is noise")
    guided = shares("guided", guided)
    start = torch.full_like(guided, free_start).masked_fill(guided >= 0.5, guided_start)
    shared = to_sigma(to_clock(guided.new_full((), free_start), shift) * (1 - progress(steps, guided)), shift)
    return Calendar(torch.cat([start[None], torch.minimum(start, shared[1:])]))


def staircase_calendar(
    tokens: Sequence[int], *, frame_axis: int, lag: int, steps: int, shift: float, block: int = 1, given: int = 0
) -> Calendar:
    """Diffusion Forcing and SkyReels-V2. Each frame takes `steps`, and starts `lag` steps after the one before it.

    Frames move in groups of `block`. The first `given` frames are the anchor's, and stay clean. The calendar is on
    the CPU, and has steps + lag·(groups - 1) steps.
    """
    check_timing(steps, shift)
    frames = tokens[frame_axis]
    if not (lag >= 0 and block >= 1 and 0 <= given < frames):
        raise ValueError(f"a staircase needs lag >= 0, block >= 1, and fewer given frames than its {frames}")
    group = (torch.arange(frames) - given) // block
    step = torch.arange(steps + lag * ((frames - 1 - given) // block) + 1)[:, None]
    sigma = to_sigma((1 - (step - lag * group) / steps).clamp(0, 1), shift) * (group >= 0)
    shape = [frames if axis == frame_axis % len(tokens) else 1 for axis in range(len(tokens))]
    return Calendar(sigma.reshape(-1, *shape).expand(-1, *tokens))
