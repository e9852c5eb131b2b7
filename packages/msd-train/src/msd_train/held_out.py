"""Scoring a model's keyframes on procedural scenes that no training run can have met."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from tqdm import trange

from msd_geometry import Warp
from msd_geometry.images import fill_holes
from msd_geometry.visibility import true_visibility
from msd_geometry.write_back import join_depth
from msd_model import DiT, Model, SamplerSettings, build_conditioning, sample_keyframes
from msd_train.clips import ClipSettings, film_clip, scene_seed
from msd_train.scores import Comparison, Scorer, baselines


@dataclass(frozen=True)
class SceneScores:
    pictures: dict[str, Comparison]
    """By mask."""
    depth_errors: dict[str, float | None]


def without_network(model: Model) -> Model:
    """The same pipeline with the transformer's output zeroed, which leaves the memory plus noise."""
    # A new transformer outputs zero whatever its size, so the smallest one gives the same result soonest.
    smallest = model.dit.config.model_copy(update={"width": 8, "heads": 1, "hidden_width": 8, "layers": 1})
    return replace(model, dit=DiT(smallest).to(model.device))


def score_held_out(
    model: Model, scenes: int, sampler: SamplerSettings, clips: ClipSettings | None = None
) -> list[SceneScores]:
    """Per scene, the future keyframes of the model and of its baselines, on true visibility and on the coverage."""
    models, results = {"output": model, "zeroed_dit": without_network(model)}, []
    for index in trange(scenes, desc="held-out scenes"):
        clip = film_clip(scene_seed("held-out", 0, index), clips or ClipSettings(), model.codec.layout, model.device)
        observed, rendered = len(clip.window.opening), len(clip.exact.cameras)
        future = slice(observed - rendered, None)
        conditioning = build_conditioning(clip.window, model.codec)
        seeded = sampler.model_copy(update={"seed": sampler.seed + index})
        sampled = {name: sample_keyframes(each, conditioning, seeded) for name, each in models.items()}
        methods = {name: keyframes.colour[future] for name, keyframes in sampled.items()}
        warp, coverage = conditioning.guide[future, :3], conditioning.guide[future, 4]
        visible = true_visibility(clip.exact[range(observed)], clip.exact[range(observed, rendered)])
        scorer = Scorer()
        methods |= baselines(warp, coverage, clip.window.opening[-1])
        scorer.add(methods, clip.truth[future, :3], {"true_visibility": visible, "memory_coverage": coverage > 0})
        imagined, true_depth = (
            sampled["output"].inverse_depth,
            clip.window.memory.scene_depth / clip.exact.depth[future],
        )
        errors = {} if imagined is None else _depth_errors(imagined[future], conditioning.warp[future], true_depth)
        results.append(SceneScores(scorer.results(), errors))
    return results


def _depth_errors(imagined: Tensor, known: Warp, truth: Tensor) -> dict[str, float | None]:
    """In the holes, the mean absolute error of inverse depth, in scene depths, beside what needs no model."""
    holes = known.coverage == 0
    guesses = {
        "written_back": join_depth(imagined, known),
        "smooth_extension": fill_holes(known.inverse_depth[:, None], known.coverage[:, None], empty=1)[:, 0],
        "constant_shell": torch.ones_like(truth),
    }
    return {
        name: float((guess - truth)[holes].abs().mean()) if holes.any() else None for name, guess in guesses.items()
    }


def mean_of(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def average(comparisons: list[Comparison]) -> Comparison:
    """The mean of each score over the scenes that have it."""
    methods = {
        method: scores.model_copy(
            update={key: mean_of([getattr(each.methods[method], key) for each in comparisons]) for key, _ in scores}
        )
        for method, scores in comparisons[0].methods.items()
    }
    return Comparison(seen_share=sum(each.seen_share for each in comparisons) / len(comparisons), methods=methods)
