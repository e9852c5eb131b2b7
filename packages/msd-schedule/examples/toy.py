"""Train a toy model on waves, then draw what each calendar does with a half-known one. It needs only a CPU.

python toy.py calendars.svg
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import msd_schedule as schedule
from msd_schedule import Calendar, CalendarSettings

TOKENS, BATCH = 32, 256
PLACES = torch.linspace(0, 1, TOKENS)
STEPS, SHIFT = 24, 1.0


def waves(count: int) -> Tensor:
    frequency = 1 + torch.rand(count, 1)
    phase = torch.rand(count, 1)
    return 1.4 * torch.sin(2 * torch.pi * (frequency * PLACES + phase))


class Denoiser(nn.Module):
    """Predicts the clean wave from the noisy one and each token's own σ."""

    def __init__(self, width: int = 256) -> None:
        super().__init__()
        hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.SiLU())]
        self.layers = nn.Sequential(nn.Linear(3 * TOKENS, width), nn.SiLU(), *hidden, nn.Linear(width, TOKENS))

    def forward(self, state: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma.expand_as(state)
        wave: Tensor = self.layers(torch.cat([state, state * (1 - sigma) / (sigma + 0.3), sigma], 1))
        return wave


def calendars(known: Tensor) -> dict[str, Calendar]:
    """`known` is [batch, tokens], 1 where the anchor is right."""
    settings = CalendarSettings(STEPS, SHIFT, trusted_start=0.3, continuous_span=0.7)
    return {
        "uniform": schedule.make_calendar("uniform", known, settings=settings),
        "hold": schedule.make_calendar("hold", known, settings=settings),
        "sync": schedule.make_calendar("sync", known, settings=settings),
        "continuous": schedule.make_calendar("continuous", known, settings=settings),
        "strength": schedule.strength_calendar(change=1 - known, steps=STEPS, shift=SHIFT),
        "dual clock": schedule.dual_clock_calendar(
            guided=known, free_start=0.8, guided_start=0.2, steps=STEPS, shift=SHIFT
        ),
        "staircase": schedule.staircase_calendar(
            known.shape, frame_axis=1, lag=6, steps=STEPS, shift=SHIFT, block=8, given=8
        ),
    }


def train(steps: int) -> Denoiser:
    model = Denoiser()
    optimiser = torch.optim.AdamW(model.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    known = ((torch.rand(BATCH, 1) - PLACES) * 6 + 0.5).clamp(0, 1)
    tables = list(calendars(known).values())
    for step in range(steps):
        truth = waves(BATCH)
        calendar = tables[step % len(tables)]
        sigma = schedule.draw_sigma(calendar)
        anchor = truth * ((known > 0) | (calendar.start == 0))
        drawn = schedule.anchored_state(
            truth, anchor, torch.randn_like(truth), calendar.start, sigma, channel_axis=None
        )
        optimiser.zero_grad()
        (model(drawn.state, sigma) - drawn.sample).square().mean().backward()
        optimiser.step()
        rates.step()
    return model


def lines(curves: Tensor, style: str) -> str:
    points = (
        " ".join(f"{44 + 264 * x:.0f},{290 - 36 * y:.0f}" for x, y in zip(PLACES, curve, strict=True))
        for curve in curves
    )
    return "".join(f'<polyline points="{each}" fill="none" {style}/>' for each in points)


def main(out: Path, steps: int = 5000) -> dict[str, float]:
    """Returns each calendar's error on the known part."""
    torch.manual_seed(0)
    model = train(steps)
    truth = waves(1)
    samples = 8
    known = ((0.4 - PLACES) * 6 + 0.5).clamp(0, 1).expand(samples, -1)
    panels = []
    errors = {}
    for index, (name, calendar) in enumerate(calendars(known).items()):
        with torch.no_grad():
            anchor = truth * (known > 0)
            noise = torch.randn(samples, TOKENS)
            result = schedule.denoise(model, calendar, anchor, noise, prediction="sample", channel_axis=None)
        errors[name] = float((result - truth)[known == 1].square().mean().sqrt())
        print(f"{name:<11} error on the known part: {errors[name]:.2f}")
        drawn = lines(anchor[:1], 'stroke="#f3b5ad" stroke-width="7"') + lines(result, 'stroke="#1e64dc" opacity=".6"')
        place = f"translate({320 * (index % 4)} {370 * (index // 4)})"
        panels.append(f'<g transform="{place}">{schedule.plot_calendar(calendar, name)}{drawn}</g>')
    size = 'width="1280" height="740"'
    page = f'<svg xmlns="http://www.w3.org/2000/svg" {size}><rect {size} fill="white"/>'
    out.write_text(f"{page}{''.join(panels)}</svg>\n")
    return errors


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "calendars.svg"))
