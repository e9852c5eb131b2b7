"""The `eval` command: held-out scores, printed and optionally saved."""

import numpy as np
from PIL import Image
from pydantic_core import to_json

from msd.demo_scene import procedural_capture
from msd.models import ChosenModel, open_model
from msd.pictures import grid, panel, to_picture
from msd.report import figure_table, score_table
from msd.revisits import Benchmark, Figures, film_tour, plan_tour, score_tour
from msd.runtime import choose_device, describe_device, say
from msd.settings import EvalOptions, WriteBack
from msd_geometry import InputError
from msd_geometry.captures import open_capture
from msd_geometry.files import replacing
from msd_model import KeyframeCodec, Model
from msd_train.held_out import average, mean_of, score_held_out

DEFAULT_SCENES = {"keyframes": 16, "moving_back": 4, "multi_visit": 4}
_MODES: dict[str, WriteBack] = {"write_back": "model", "forgetting": "off"}


def evaluate(options: EvalOptions) -> str:
    """The table of means."""
    scenes, out = DEFAULT_SCENES[options.benchmark] if options.scenes is None else options.scenes, options.out
    if not (scenes or options.captures):
        raise InputError("--scenes 0: at least one scene or capture is needed")
    if options.captures and options.benchmark == "keyframes":
        raise InputError("--captures: keyframes needs ray-cast truth; score a capture with `msd sample --path capture`")
    if out is not None:
        for path in (out, out.with_suffix(".png")):
            if path.exists():
                raise InputError(f"--out: {path} exists already")
        out.parent.mkdir(parents=True, exist_ok=True)
    device = choose_device(options.device)
    model = open_model(options, device).move_to(device)
    say(f"Model: {model.describe()}. Device: {describe_device(device)}.")
    if options.benchmark == "keyframes":
        table, result = _keyframes(model, scenes)
    else:
        table, result = _revisits(model, options.benchmark, scenes, options)
    if out is not None:
        header = {"benchmark": options.benchmark, "model": model.name, "sampler": model.sampler}
        with replacing(out) as partial:
            partial.write_bytes(to_json(header | result, indent=2))
    return table


def _keyframes(model: ChosenModel, scenes: int) -> tuple[str, dict[str, object]]:
    if not (isinstance(model.weights, Model) and isinstance(model.weights.codec, KeyframeCodec)):
        raise InputError("--benchmark keyframes is for the small codec; score others with `msd sample --path capture`")
    say("Geometry: ray-cast depth, damaged.")
    results = score_held_out(model.weights, scenes, model.sampler)
    per_scene, depths = [each.pictures for each in results], [each.depth_errors for each in results]
    means = {mask: average([scene[mask] for scene in per_scene]) for mask in per_scene[0]}
    depth = _means(depths)
    table = f"{score_table(means)}\n{figure_table('imagined depth', {'error': depth})}"
    return table, {"means": means, "scenes": per_scene, "depth_error": depth, "depth_errors": depths}


def _revisits(
    model: ChosenModel, benchmark: Benchmark, scenes: int, options: EvalOptions
) -> tuple[str, dict[str, object]]:
    captures = [*(procedural_capture(index, 81) for index in range(scenes)), *map(open_capture, options.captures)]
    per_scene, rows = [], []
    for capture in captures:
        tour, figures, row = plan_tour(capture, benchmark, options.away, model.weights.device), {}, []
        for name, mode in _MODES.items():
            stills = film_tour(tour, model, mode)
            figures[name] = score_tour(tour, stills)
            first, *_, last = tour.stops["place"]
            shown = {
                "first visit": first,
                "return": last,
                "turned": tour.stops["turned"][-1],
                "displaced": tour.stops["displaced"][-1],
            }
            row.append(
                [panel(to_picture(stills[frame].image[0]), f"{name}: {label}") for label, frame in shown.items()]
            )
        per_scene.append(figures)
        rows.append(grid(row))
    if options.out is not None:
        width = max(row.shape[1] for row in rows)
        with replacing(options.out.with_suffix(".png")) as partial:
            padded = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0))) for row in rows]
            Image.fromarray(np.vstack(padded)).save(partial, "PNG")
    groups = {"procedural": per_scene[:scenes], "captures": per_scene[scenes:]}
    means = {
        group: {name: _means([each[name] for each in members]) for name in _MODES}
        for group, members in groups.items()
        if members
    }
    named = [{"name": capture.name} | figures for capture, figures in zip(captures, per_scene, strict=True)]
    table = "\n".join(figure_table(f"{benchmark}, {group}", columns) for group, columns in means.items())
    return table, {"away": options.away, "means": means, "scenes": named}


def _means(scenes: list[Figures]) -> Figures:
    return {name: mean_of([scene[name] for scene in scenes]) for name in scenes[0]}
