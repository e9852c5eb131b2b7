"""The `eval` command: held-out scores, printed and optionally saved."""

from pathlib import Path

from pydantic_core import to_json

from msd.runtime import choose_device, describe_device, open_model, say
from msd.settings import ModelOptions
from msd_geometry import InputError
from msd_model.checkpoint import write_atomically
from msd_train.held_out import average, score_held_out
from msd_train.scores import Comparison


def evaluate(options: ModelOptions, scenes: int, out: Path | None) -> dict[str, Comparison]:
    if scenes < 1:
        raise InputError(f"--scenes {scenes}: at least one is needed")
    if out is not None:
        if out.exists():
            raise InputError(f"--out {out}: it exists already")
        out.parent.mkdir(parents=True, exist_ok=True)
    device = choose_device(options.device)
    model = open_model(options, device)
    say(f"Geometry: ray-cast depth, damaged. Model: {model.describe()}. Device: {describe_device(device)}.")
    per_scene = score_held_out(model.weights, scenes, model.sampler)
    means = {mask: average([scene[mask] for scene in per_scene]) for mask in per_scene[0]}
    if out is not None:
        write_atomically(
            out, to_json({"model": model.name, "sampler": model.sampler, "means": means, "scenes": per_scene}, indent=2)
        )
    return means
