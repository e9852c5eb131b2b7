"""Scores against the truth, on seen pixels and in the holes, pooled over all the frames given."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry import Settings
from msd_geometry.images import blur_images, fill_holes

Frames = Float[Tensor, "frames 3 height width"]
Mask = Bool[Tensor, "frames height width"]

RIM_PIXELS = 2
COARSE_PIXELS = 8
SMALLEST_ERROR = 1e-10


class Scores(Settings):
    """A score is None where its mask is empty."""

    seen_psnr: float | None
    seen_ssim: float | None
    seen_sharpness: float | None
    """Mean absolute gradient over the truth's; 1 is right."""
    unseen_energy: float | None
    """The same ratio in the holes, clear of their rims."""
    hole_error: float | None
    """Root mean squared error of the 8x-downsampled frames, in cells that lie wholly in a hole."""


class Comparison(Settings):
    seen_share: float
    methods: dict[str, Scores]


def baselines(warp: Frames, coverage: Float[Tensor, "frames height width"], last_observed: Tensor) -> dict[str, Frames]:
    """What can be had with no model."""
    return {"warp": warp, "filled_warp": fill_holes(warp, coverage[:, None]), "frozen": last_observed.expand_as(warp)}


class Scorer:
    """Compares several methods on several masks of what was seen, a few frames at a time."""

    def __init__(self) -> None:
        self._seen: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
        self._sums: dict[tuple[str, str], Tensor] = defaultdict(lambda: torch.zeros(5, 2, dtype=torch.float64))

    def add(self, methods: Mapping[str, Frames], truth: Frames, masks: Mapping[str, Mask]) -> None:
        regions = {name: _regions(seen) for name, seen in masks.items()}
        for name, seen in masks.items():
            self._seen[name] += torch.tensor([int(seen.sum()), seen.numel()])
        true_gradients, true_moments = _gradients(truth), _local_moments(truth)
        for method, frames in methods.items():
            error, gradients = frames - truth, _gradients(frames)
            squared, similarity = error.square().mean(1), _ssim(frames, truth, true_moments)
            coarse = F.avg_pool2d(error, COARSE_PIXELS).square().mean(1)
            for name, (seen, seen_pairs, hole_pairs, hole_cells) in regions.items():
                ratios = [
                    (squared * seen, seen),
                    (similarity * seen, seen),
                    (gradients * seen_pairs, true_gradients * seen_pairs),
                    (gradients * hole_pairs, true_gradients * hole_pairs),
                    (coarse * hole_cells, hole_cells),
                ]
                self._sums[name, method] += torch.tensor([[float(part.sum()) for part in ratio] for ratio in ratios])

    def results(self) -> dict[str, Comparison]:
        return {
            name: Comparison(
                seen_share=float(seen[0] / seen[1]),
                methods={method: _scores(sums) for (mask, method), sums in self._sums.items() if mask == name},
            )
            for name, seen in self._seen.items()
        }


def _scores(sums: Tensor) -> Scores:
    squared, ssim, sharpness, energy, coarse = (top / bottom if bottom else None for top, bottom in sums.tolist())
    return Scores(
        seen_psnr=None if squared is None else -10 * math.log10(max(squared, SMALLEST_ERROR)),
        seen_ssim=ssim,
        seen_sharpness=sharpness,
        unseen_energy=energy,
        hole_error=None if coarse is None else math.sqrt(coarse),
    )


def _regions(mask: Mask) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Seen pixels, pairs of neighbours that are both seen or both deep in a hole, and cells with nothing seen."""
    seen = mask.float()
    deep = (F.avg_pool2d(seen, 2 * RIM_PIXELS + 1, 1, RIM_PIXELS) == 0).float()
    seen_pairs, hole_pairs = (torch.mul(*_neighbours(region)) for region in (seen, deep))
    return seen, seen_pairs, hole_pairs, (F.avg_pool2d(seen, COARSE_PIXELS) == 0).float()


def _neighbours(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel, and its neighbours below and to the right along a new first axis."""
    return images[..., :-1, :-1], torch.stack([images[..., 1:, :-1], images[..., :-1, 1:]])


def _gradients(frames: Frames) -> Tensor:
    return torch.sub(*_neighbours(frames)).abs().mean(2)


def _local_mean(frames: Tensor) -> Tensor:
    return blur_images(frames, 1.5, radius=5)


def _local_moments(frames: Frames) -> tuple[Tensor, Tensor]:
    mean = _local_mean(frames)
    return mean, _local_mean(frames * frames) - mean * mean


def _ssim(frames: Frames, truth: Frames, true_moments: tuple[Tensor, Tensor]) -> Tensor:
    """Wang et al.'s map, with an 11-pixel Gaussian window, averaged over the colours."""
    (mean, variance), (true_mean, true_variance) = _local_moments(frames), true_moments
    covariance = _local_mean(frames * truth) - mean * true_mean
    brightness = (2 * mean * true_mean + 0.01**2) / (mean * mean + true_mean * true_mean + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variance + true_variance + 0.03**2)).mean(1)
