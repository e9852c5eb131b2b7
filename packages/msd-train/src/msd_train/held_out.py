"""Procedural clips that no training run can have met, and what their exact geometry lets us score."""

import torch
from jaxtyping import Bool
from torch import Tensor

from msd_geometry import Warp
from msd_geometry.visibility import true_visibility
from msd_geometry.write_back import join_depth
from msd_schedule import TokenLayout
from msd_train.clips import Clip, ClipSettings, film_clip, scene_seed


def held_out_clip(index: int, settings: ClipSettings, layout: TokenLayout, device: torch.device) -> Clip:
    return film_clip(scene_seed("held-out", 0, index), settings, layout, device)


def truly_seen(clip: Clip) -> Bool[Tensor, "future height width"]:
    observed, rendered = len(clip.window.opening), len(clip.exact.cameras)
    return true_visibility(clip.exact[range(observed)], clip.exact[range(observed, rendered)])


def depth_errors(imagined: Tensor, known: Warp, truth: Tensor) -> dict[str, float | None]:
    """In the holes, the mean absolute error of inverse depth, in scene depths, beside what needs no model."""
    holes = known.coverage == 0
    guesses = {
        "depth_error": join_depth(imagined, known),
        "depth_error_of_extension": known.filled_inverse_depth(),
        "depth_error_of_shell": torch.ones_like(truth),
    }
    return {
        name: float((guess - truth)[holes].abs().mean()) if holes.any() else None for name, guess in guesses.items()
    }
