"""The `ladder` command."""

import math
from dataclasses import replace
from typing import Literal

import torch
from tqdm import tqdm

from msd.evaluation.cases import captured_keyframes, procedural_keyframes
from msd.evaluation.intervals import Trial
from msd.evaluation.ladder.claims import CLAIMS, ENERGY, claims_table, means_table
from msd.evaluation.ladder.faults import fault_figures
from msd.evaluation.ladder.variants import FROZEN, HEADS, SCALES, VARIANTS, train_variants
from msd.evaluation.revisits import film_revisit, plan_revisit, score_revisit
from msd.evaluation.scenes import EvaluationScene, open_scenes
from msd.outputs.pictures import Picture, save_picture, spread, strip
from msd.outputs.report import Figures
from msd.pipeline.state import Pipeline
from msd.runtime import choose_device, describe_device
from msd.settings import LadderOptions
from msd_geometry import InputError, Settings
from msd_geometry.files import read_versioned, write_bytes, write_json
from msd_geometry.progress import say
from msd_model import SamplerSettings
from msd_model.generators import SmallGenerator

RESULTS = "ladder.json"
UNMATCHED: dict[str, tuple[str, dict[str, object]]] = {
    "expE_sync at tau 0.5": ("expE_sync", {"trusted_start": 0.5}),
    "expE_sync at tau 0.7": ("expE_sync", {"trusted_start": 0.7}),
    "expE_sync under uniform": ("expE_sync", {"calendar": "uniform"}),
    "expE under sync": ("expE", {"calendar": "sync"}),
    "uniform under sync": ("uniform", {"calendar": "sync"}),
}
REVISIT_AWAY = 128
REVISIT_SIZE = (96, 160)
PICTURED = ("psdedit", "uniform", "expE", "expE_sync", "expF_sync")
PICTURED_SCENES, REVISITED_SCENES = 4, 6


class LadderResults(Settings):
    format_version: Literal[1] = 1
    size: str
    trials: tuple[Trial, ...] = ()


def run_ladder(options: LadderOptions) -> str:
    """The tables, in Markdown. Checkpoints and trials that `options.out` holds already are kept."""
    device = choose_device(options.device)
    size = options.size or ("full" if device.type == "cuda" else "reduced")
    out = options.out
    scenes = open_scenes(options.scenes, options.captures)
    results = _begin(options, size)
    say(f"The ladder at {size} size. Device: {describe_device(device)}. Saving to {out}.")
    sampler = SamplerSettings(steps=SCALES[size].sampling_steps)
    models = {
        name: SmallGenerator(name, each, sampler) for name, each in train_variants(out, SCALES[size], device).items()
    }
    methods = {name: models[name] for name in VARIANTS}
    methods |= {name: models[trained].sampling(**changes) for name, (trained, changes) in UNMATCHED.items()}
    wanted = [(scene, seed) for scene in scenes for seed in range(options.seeds)]
    done = {(trial.scene, trial.seed): trial for trial in results.trials}
    for scene, seed in tqdm(wanted, "scoring", unit="trial"):
        if (scene.capture.name, seed) not in done:
            seeded = {name: model.sampling(seed=scene.noise_seed(seed)) for name, model in (models | methods).items()}
            figures, picture = _trial(scene, seeded, list(methods), device)
            done[scene.capture.name, seed] = Trial(
                scene=scene.capture.name, group=scene.group, seed=seed, figures=figures
            )
            write_json(out / RESULTS, LadderResults(size=size, trials=tuple(done.values())))
            if seed == 0 and (scene.index or 0) < PICTURED_SCENES:
                save_picture(out / f"scene-{scenes.index(scene)}.png", picture)
    trials = [done[scene.capture.name, seed] for scene, seed in wanted]
    tables = f"{claims_table(trials)}\n\n{means_table(trials, [*methods, 'warp', 'filled_warp', 'frozen'])}\n"
    write_bytes(out / "ladder.md", tables.encode())
    return tables


def _begin(options: LadderOptions, size: str) -> LadderResults:
    file = options.out / RESULTS
    if not file.exists():
        if options.out.exists() and any(options.out.iterdir()):
            raise InputError(f"--out {options.out}: it is neither empty nor a ladder's folder")
        options.out.mkdir(parents=True, exist_ok=True)
        write_json(file, LadderResults(size=size))
    if (results := read_versioned(file, LadderResults, 1)).size != size:
        raise InputError(f"--out {options.out}: it holds a ladder of {results.size} size, not {size}")
    return results


def _trial(
    scene: EvaluationScene, models: dict[str, SmallGenerator], methods: list[str], device: torch.device
) -> tuple[dict[str, Figures], Picture]:
    like = models[FROZEN]
    if scene.index is None:
        case = captured_keyframes(scene.capture, like, None, device)
    else:
        case = procedural_keyframes(scene.index, like, None, device)
    frames = case.baselines | {name: case.film(Pipeline(models[name], like.sampler.seed))[0] for name in methods}
    matched = {name for claim in CLAIMS if claim.score.startswith("camera") for name in (claim.method, claim.reference)}
    figures = {name: case.scorer.score(each, camera_error=name in matched) for name, each in frames.items()}
    for each in figures.values():
        each[ENERGY] = math.log2(energy) if (energy := each["unseen_energy"]) else None
    if scene.index is not None:
        figures |= fault_figures(scene.index, {name: models[name] for name in HEADS}, "expI", device)
    if (scene.index or 0) < REVISITED_SCENES:
        revisit = plan_revisit(scene.capture, "moving_back", REVISIT_AWAY, device, REVISIT_SIZE)
        remembering = Pipeline(like, like.sampler.seed)
        for name, model in (("write-back", remembering), ("forgetting", replace(remembering, write_back="off"))):
            figures[name] = score_revisit(revisit, film_revisit(revisit, model, between=False))
    shown = spread(len(case.scorer.truth))
    rows = {"truth": case.scorer.truth} | {name: frames[name] for name in ("warp", *PICTURED)}
    return figures, strip({name: row[shown] for name, row in rows.items()}, shown)
