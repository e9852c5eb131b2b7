"""Procedural clips that no training run can have met, and what their exact geometry lets us score."""

from msd_geometry.scores import Scorer

__all__ = ["ProceduralClip", "Scorer", "depth_errors", "held_out_clip", "truly_seen"]


import torch
from jaxtyping import Bool
from torch import Tensor

from msd_geometry import Warp, join_depth
from msd_geometry.render import true_visibility
from msd_schedule import TokenLayout
from msd_train.clips import ClipSettings, ProceduralClip, film_clip
from msd_train.scenes.scene import scene_seed


def held_out_clip(index: int, settings: ClipSettings, layout: TokenLayout, device: torch.device) -> ProceduralClip:
    return film_clip(scene_seed("held-out", 0, index), settings, layout, device)


def truly_seen(clip: ProceduralClip) -> Bool[Tensor, "future height width"]:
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
