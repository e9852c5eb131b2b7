"""A training run's folder. Its `run.json` says what is being trained, so that only the same run resumes in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import JsonValue

from msd_geometry import InputError, Settings
from msd_geometry.files import read_versioned, write_json
from msd_model import MANIFEST
from msd_train.run_state import latest_state, read_position

RUN = "run.json"
STATE = "state"
LOGS = "logs"
VALIDATION = "validation"
LOCK = ".lock"
UNSAVED = ".unsaved"
"""There until the first state is whole. A checkpoint with neither has lost its state, and is not trained over."""
FORMAT_VERSION = 1


class Run(Settings):
    format_version: Literal[1] = 1
    settings: dict[str, JsonValue]
    """All that decides the weights, but for the run's length."""


def fresh_folder(out: Path | None, name: str) -> Path:
    """`out`, or the first free one of runs/NAME, runs/NAME-2, ... Trained weights are never overwritten."""
    if out is not None and _holds_weights(out):
        raise InputError(f"--out {out}: it already holds a checkpoint; choose another folder or remove it")
    folder = out or next(folder for folder in _usual_folders(name) if not _holds_weights(folder))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def choose_folder(out: Path | None, name: str, run: Run) -> Path:
    """Where this run has begun, or else a fresh folder. With no `out`, a finished run is not taken up again."""
    if out is not None and (out / RUN).exists() and _holds_weights(out):
        earlier = read_versioned(out / RUN, Run, FORMAT_VERSION).settings
        for key in (key for key in earlier | run.settings if earlier.get(key) != run.settings.get(key)):
            raise InputError(
                f"--out {out}: it already holds a checkpoint, trained with {key.replace('_', ' ')} {earlier.get(key)} "
                f"and not {run.settings.get(key)}. Repeat its options to resume it, or start from it with --init"
            )
        if latest_state(out / STATE) or (out / UNSAVED).exists():
            return out
    for folder in _usual_folders(name) if out is None else ():
        if not _holds_weights(folder):
            break
        state = latest_state(folder / STATE)
        if state and not read_position(state).finished and read_versioned(folder / RUN, Run, FORMAT_VERSION) == run:
            return folder
    return fresh_folder(out, name)


@contextmanager
def claimed(folder: Path, run: Run) -> Iterator[None]:
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"{folder}: another run is training in it; choose another --out") from error
    try:
        write_json(folder / RUN, run)
        if not latest_state(folder / STATE):
            (folder / UNSAVED).touch()
        yield
    finally:
        lock.release()


def _holds_weights(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def _usual_folders(name: str) -> Iterator[Path]:
    return (Path("runs", name if attempt == 1 else f"{name}-{attempt}") for attempt in count(1))
