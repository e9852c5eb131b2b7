"""The training commands: from names and folders to a checkpoint."""

from pathlib import Path

import torch
from pydantic import JsonValue

from msd.runtime import choose_device, describe_device, model_folder, say
from msd_geometry import InputError
from msd_model import CodecConfig, KeyframeCodec, SamplingDefaults, load_codec, load_model, save_checkpoint
from msd_model.checkpoint import MANIFEST, read_manifest
from msd_train import EXPERIMENTS, Budget, ExperimentName, new_model, train_codec, train_model


def run_training(
    name: ExperimentName, budget: Budget, out: Path | None, codec: str, init: str | None, device: str
) -> Path:
    """Train the small backbone on procedural scenes, and return the checkpoint's folder."""
    experiment, chosen = EXPERIMENTS[name], choose_device(device)
    source = model_folder(init or codec)
    start = None if init is None else load_model(source, chosen)
    model = new_model(experiment, load_codec(source, chosen), budget.seed, start.dit.config if start else None)
    if start is not None:
        # An input that the old model lacked stays at zero, and one that this experiment lacks is dropped.
        model.dit.load_state_dict(start.dit.state_dict(), strict=False)
    earlier = read_manifest(source).training
    history = {"codec": earlier.get("codec"), "continues": earlier.get("dit") if start else None}
    folder = _fresh_folder(out, name)
    say(f"Training {name}: the small backbone on procedural scenes, {f'from {init}' if init else 'from scratch'}.")
    say(f"Device: {describe_device(chosen)}. Limit: {budget.describe()}. Saving to {folder} every minute.")

    def save(record: dict[str, JsonValue]) -> None:
        run = _run_record(budget, chosen) | record | {"experiment": name, "continues": history["continues"]}
        save_checkpoint(folder, model.codec, model.dit, model.defaults, {"codec": history["codec"], "dit": run})

    train_model(model, experiment, budget, save)
    return folder


def run_codec_training(budget: Budget, out: Path | None, device: str) -> Path:
    """Train a new small codec on procedural scenes, and return the checkpoint's folder."""
    chosen, folder = choose_device(device), _fresh_folder(out, "codec")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(budget.seed)
        codec = KeyframeCodec(CodecConfig()).to(chosen)
    say("Training the small codec on procedural scenes.")
    say(f"Device: {describe_device(chosen)}. Limit: {budget.describe()}. Saving to {folder} every minute.")

    def save(record: dict[str, JsonValue]) -> None:
        save_checkpoint(folder, codec, None, SamplingDefaults(), {"codec": _run_record(budget, chosen) | record})

    train_codec(codec, EXPERIMENTS["mixed"].clips, budget, save)
    return folder


def _run_record(budget: Budget, device: torch.device) -> dict[str, JsonValue]:
    return {"seed": budget.seed, "learning_rate": budget.learning_rate, "device": describe_device(device)}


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
