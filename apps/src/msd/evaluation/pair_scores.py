"""Scores between two frames of a video, under the cameras that were asked for."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from msd_geometry import Cameras, Settings
from msd_geometry.features import fit_matches, gray_bytes, match_views
from msd_geometry.images import sample_images
from msd_geometry.scores import clear_of_rim, decibels

FEWEST_PIXELS = 100


@dataclass(frozen=True)
class PosedFrame:
    image: Float[Tensor, "1 3 height width"]
    camera: Cameras
    covered: Bool[Tensor, "height width"]
    """By the observed memory. The rest is imagined."""

    def regions(self) -> dict[str, Tensor]:
        """Both kinds of pixel, clear of the rim between them."""
        masks = {"observed": self.covered, "imagined": ~self.covered}
        return {name: clear_of_rim(mask[None])[0] for name, mask in masks.items()}


class MatchError(Settings):
    pixels: float | None
    """The median epipolar error."""
    matches: int


def masked_psnr(first: Tensor, second: Tensor, mask: Tensor) -> float | None:
    error = (first - second).square().mean(1)[0][mask]
    return decibels(float(error.mean())) if len(error) >= FEWEST_PIXELS else None


def turned_psnr(first: PosedFrame, second: PosedFrame) -> dict[str, float | None]:
    """Two frames from one place, compared through the rotation's homography on the first one's pixels."""
    projected = second.camera.project(first.camera.unproject(torch.ones(1, *first.camera.size)))
    aligned = sample_images(second.image, projected[:, :2], "bicubic")
    shared = second.camera.in_view(projected)[0]
    return {name: masked_psnr(first.image, aligned, mask & shared) for name, mask in first.regions().items()}


def match_errors(pairs: list[tuple[PosedFrame, PosedFrame]]) -> dict[str, MatchError]:
    """Of feature matches, pooled over the pairs, by the kind of pixel that each starts from."""
    errors: dict[str, list[float]] = {"observed": [], "imagined": []}
    for first, second in pairs:
        matches = match_views(gray_bytes(torch.cat([first.image, second.image])))
        if matches.pairs:
            every = matches.correspondences(None)
            forwards = every.first == 0
            column, row = every.first_pixel.astype(int).T
            error = fit_matches(first.camera + second.camera, every).error
            for name, mask in first.regions().items():
                errors[name] += error[forwards & mask.numpy()[row, column]].tolist()
    return {
        name: MatchError(pixels=float(np.median(each)) if each else None, matches=len(each))
        for name, each in errors.items()
    }
