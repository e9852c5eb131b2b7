"""What every command needs around its work: a device, a model, messages and timing."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from msd.settings import ModelOptions
from msd_geometry import InputError
from msd_model import SMALL_MODEL, Model, SamplerSettings, load_model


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


@dataclass(frozen=True)
class ChosenModel:
    name: str
    weights: Model
    sampler: SamplerSettings

    def describe(self) -> str:
        return f"{self.name}, {self.sampler.steps} steps of {self.sampler.calendar}"


def open_model(options: ModelOptions, device: torch.device) -> ChosenModel:
    model = load_model(model_folder(options.model), device)
    calendar = options.calendar or model.defaults.calendar
    return ChosenModel(options.model, model, SamplerSettings(calendar=calendar, steps=options.steps, seed=options.seed))


class Stopwatch:
    """Adds up the seconds spent in each named stage."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._stages: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._stages[stage] += time.perf_counter() - started

    def seconds(self) -> dict[str, float]:
        stages = self._stages | {"total": time.perf_counter() - self._started}
        return {stage: round(seconds, 2) for stage, seconds in stages.items()}
