"""A keyframe's layout: diffusion on its tokens, under a calendar, and the pieces of the sources that it settles on."""

from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from msd_evidence import trust_regions
from msd_geometry.images import dilate_images
from msd_model.generators.patches.canvas import Canvas
from msd_model.generators.patches.denoiser import GAIN, PatchDenoiser
from msd_model.generators.patches.placements import Placements, Projector
from msd_model.generators.patches.sources import APPEARANCE, features
from msd_schedule import CalendarName, CalendarSettings, denoise, make_calendar

REGIONS = 32
"""Of trust, in one keyframe."""
MOST_PIECES = 14
UNFIT_PRICE = 0.15
"""Of a cell that is masked, or past its source's edge."""


@dataclass(frozen=True)
class Schedule:
    calendar: CalendarName = "sync"
    levels: CalendarSettings = field(default_factory=CalendarSettings)
    trust: Literal["regions", "tokens"] = "regions"


@dataclass(frozen=True)
class Layout:
    sample: Float[Tensor, "5 rows columns"]
    """The features of each token."""
    pieces: Placements
    shares: Float[Tensor, "pieces rows columns"]
    misfit: Float[Tensor, "pieces rows columns"]
    """The squared distance of each piece from the sample."""


def price_of(
    planes: Float[Tensor, "6 placements points"], placed: Float[Tensor, "placements"]
) -> Float[Tensor, "placements points"]:
    """The negative log prior of painting each point from each placement, in squared feature distance."""
    return UNFIT_PRICE * planes[APPEARANCE + 1] + placed[:, None]


def sample_layout(canvas: Canvas, projector: Projector, schedule: Schedule, random: torch.Generator) -> Layout:
    knownness, kept = F.adaptive_avg_pool2d(torch.stack([canvas.knownness, canvas.kept]), canvas.tokens)
    weight = canvas.knownness + 1e-3
    warp = features(
        F.adaptive_avg_pool2d(canvas.planes * weight, canvas.tokens)
        / F.adaptive_avg_pool2d(weight[None], canvas.tokens)
    ).permute(1, 2, 0)
    wanted = 1 - kept
    # What is kept says most about the hole where it borders it.
    rim = 0.15 + 0.85 * dilate_images((2 * wanted).clamp(max=1)[None, None], 1)[0, 0]

    placements = projector.all_placements(random)
    planes = projector.read(projector.sources.tokens, placements, projector.rays(canvas.tokens))
    candidates = features(planes)
    price = price_of(planes, projector.price(placements)) * (0.1 + 0.9 * wanted.flatten())
    denoiser = PatchDenoiser(candidates, price, warp, knownness * rim, placements.moves[:, 3] < 0, random)

    trust = trust_regions(knownness[None], REGIONS).trust[0] if schedule.trust == "regions" else knownness
    calendar = make_calendar(schedule.calendar, knownness, trust, schedule.levels)
    noise = torch.randn(warp.shape, generator=random)
    sample = denoise(denoiser, calendar, GAIN * warp, noise, prediction="sample").permute(2, 0, 1) / GAIN

    best = _leading(denoiser.shares, wanted.flatten())
    chosen = denoiser.shortlist[best]
    misfit = (candidates[:, chosen] - sample.flatten(1)[:, None]).square().sum(0)
    shares = denoiser.shares[:, best].T
    return Layout(sample, placements[chosen], shares.view(-1, *canvas.tokens), misfit.view(-1, *canvas.tokens))


def _leading(shares: Float[Tensor, "tokens placements"], wanted: Float[Tensor, "tokens"]) -> Tensor:
    """The placements that hold most of what is to be painted."""
    held = (wanted.sqrt() + 1e-6) @ shares
    best = held.topk(min(MOST_PIECES, len(held)))
    return best.indices[best.values > 0.002 * best.values[0]]
