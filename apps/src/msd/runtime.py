"""Choosing the device and the model, and saying what was chosen."""

import sys
from pathlib import Path

import torch

from msd_geometry import InputError
from msd_model import SMALL_MODEL


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    available += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in available:
        raise InputError(f"--device {name}: this machine has {', '.join(available)}")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu, {torch.get_num_threads()} threads"


def model_folder(name: str | Path) -> Path:
    return SMALL_MODEL if name == "small" else Path(name)
