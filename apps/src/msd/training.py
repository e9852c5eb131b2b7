"""The training commands: from names and folders to a checkpoint."""

from pathlib import Path

import torch
from pydantic import JsonValue

from msd.runtime import choose_device, describe_device, model_folder, say
from msd.settings import TrainingOptions
from msd_geometry import InputError
from msd_model import CodecConfig, KeyframeCodec, SamplingDefaults, load_codec, load_model, save_checkpoint
from msd_model.checkpoint import MANIFEST, read_manifest
from msd_train import EXPERIMENTS, Budget, ExperimentName, new_model, train_codec, train_model, tune_decoder


def run_training(name: ExperimentName, options: TrainingOptions, codec: str | None, init: str | None) -> Path:
    """Train the small backbone on procedural scenes, and return the checkpoint's folder."""
    if codec is not None and init is not None:
        raise InputError("--codec and --init exclude each other: a model can only continue on its own codec")
    experiment, device = EXPERIMENTS[name], choose_device(options.device)
    source = model_folder(init or codec or "small")
    start = None if init is None else load_model(source, device)
    trained_codec = start.codec if start else load_codec(source, device)
    model = new_model(experiment, trained_codec, options.seed, start.dit.config if start else None)
    earlier = read_manifest(source).training
    details: dict[str, JsonValue] = {"experiment": name}
    if start is not None:
        # An input that the old model lacked stays at zero, and one that this experiment lacks is dropped.
        model.dit.load_state_dict(start.dit.state_dict(), strict=False)
        details["continues"] = earlier.get("dit")
    say(f"Training {name}: the small backbone on procedural scenes, from {init or 'scratch'}.")
    folder, budget, run = _begin(options, name, device)

    def save(record: dict[str, JsonValue]) -> None:
        history = earlier | {"dit": details | run | record}
        save_checkpoint(folder, model.codec, model.dit, model.defaults, history)

    train_model(model, experiment, budget, save)
    return folder


def run_codec_training(options: TrainingOptions) -> Path:
    """Train a new small codec on procedural scenes, and return the checkpoint's folder."""
    device = choose_device(options.device)
    torch.manual_seed(options.seed)
    codec = KeyframeCodec(CodecConfig()).to(device)
    say("Training the small codec on procedural scenes.")
    folder, budget, run = _begin(options, "codec", device)

    def save(record: dict[str, JsonValue]) -> None:
        save_checkpoint(folder, codec, None, SamplingDefaults(), {"codec": run | record})

    train_codec(codec, EXPERIMENTS["mixed"].clips, budget, save)
    return folder


def run_decoder_tuning(name: str, options: TrainingOptions) -> Path:
    """Tune a model's decoder on that model's own samples, and return the new checkpoint's folder."""
    device = choose_device(options.device)
    model = load_model(model_folder(name), device)
    if not model.dit.config.warp:
        raise InputError(f"{name} has no warp channel, so its decoder has no guide to weigh against the samples")
    say(f"Tuning the decoder of {name} on its own samples of procedural scenes.")
    folder, budget, run = _begin(options, "decoder", device)

    def save(record: dict[str, JsonValue]) -> None:
        history = model.training | {"decoder": run | record | {"continues": model.training.get("decoder")}}
        save_checkpoint(folder, model.codec, model.dit, model.defaults, history)

    tune_decoder(model, EXPERIMENTS["mixed"].clips, budget, save)
    return folder


def _begin(options: TrainingOptions, name: str, device: torch.device) -> tuple[Path, Budget, dict[str, JsonValue]]:
    """Announce a run. Returns its folder, its budget, and what its checkpoint should record of them."""
    folder, budget = _fresh_folder(options.out, name), Budget(**options.model_dump(exclude={"out", "device"}))
    say(f"Device: {describe_device(device)}. Limit: {budget.describe()}. Saving to {folder} every minute.")
    return (
        folder,
        budget,
        {"seed": budget.seed, "learning_rate": budget.learning_rate, "device": describe_device(device)},
    )


def _fresh_folder(out: Path | None, name: str) -> Path:
    """`out`, or the first free one of runs/NAME, runs/NAME-2, ... Trained weights are never overwritten."""
    folder, attempt = out or Path("runs", name), 1
    while (folder / MANIFEST).exists():
        if out is not None:
            raise InputError(f"--out {out}: it already holds a checkpoint; choose another folder or remove it")
        attempt += 1
        folder = Path("runs", f"{name}-{attempt}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
