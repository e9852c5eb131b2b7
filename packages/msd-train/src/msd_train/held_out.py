"""Scoring a model's keyframes on procedural scenes that no training run can have met."""

from dataclasses import replace

from tqdm import trange

from msd_geometry.visibility import true_visibility
from msd_model import DiT, Model, SamplerSettings, build_conditioning, sample_keyframes
from msd_train.clips import ClipSettings, film_clip, scene_seed
from msd_train.scores import Comparison, Scorer, baselines


def without_network(model: Model) -> Model:
    """The same pipeline with the transformer's output zeroed, which leaves the memory plus noise."""
    # A new transformer outputs zero whatever its size, so the smallest one gives the same result soonest.
    smallest = model.dit.config.model_copy(update={"width": 8, "heads": 1, "hidden_width": 8, "layers": 1})
    return replace(model, dit=DiT(smallest).to(model.device))


def score_held_out(
    model: Model, scenes: int, sampler: SamplerSettings, clips: ClipSettings | None = None
) -> list[dict[str, Comparison]]:
    """Per scene, the future keyframes of the model and of its baselines, on true visibility and on the coverage."""
    models, results = {"output": model, "zeroed_dit": without_network(model)}, []
    for index in trange(scenes, desc="held-out scenes"):
        clip = film_clip(scene_seed("held-out", 0, index), clips or ClipSettings(), model.codec.layout, model.device)
        observed, rendered = len(clip.window.opening), len(clip.exact.cameras)
        future = slice(observed - rendered, None)
        conditioning = build_conditioning(clip.window, model.codec)
        seeded = sampler.model_copy(update={"seed": sampler.seed + index})
        methods = {name: sample_keyframes(each, conditioning, seeded).colour[future] for name, each in models.items()}
        warp, coverage = conditioning.guide[future, :3], conditioning.guide[future, 4]
        visible = true_visibility(clip.exact[range(observed)], clip.exact[range(observed, rendered)])
        scorer = Scorer()
        methods |= baselines(warp, coverage, clip.window.opening[-1])
        scorer.add(methods, clip.truth[future, :3], {"true_visibility": visible, "memory_coverage": coverage > 0})
        results.append(scorer.results())
    return results


def average(comparisons: list[Comparison]) -> Comparison:
    """The mean of each score over the scenes that have it."""

    def mean(values: list[float | None]) -> float | None:
        present = [value for value in values if value is not None]
        return sum(present) / len(present) if present else None

    methods = {
        method: scores.model_copy(
            update={key: mean([getattr(each.methods[method], key) for each in comparisons]) for key, _ in scores}
        )
        for method, scores in comparisons[0].methods.items()
    }
    return Comparison(seen_share=sum(each.seen_share for each in comparisons) / len(comparisons), methods=methods)
