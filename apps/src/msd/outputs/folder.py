"""A run's folder. Files appear only when all are whole, and only an earlier run's files are replaced."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msd.settings import SampleOptions, ShotOptions
from msd_geometry import InputError

VIDEOS = ("video.mp4", "signals.mp4")
STRIP = "strip.png"
TRANSFORMS = "transforms.json"
REPORT = "report.json"
WORLD = "world.safetensors"
FILES = (*VIDEOS, STRIP, TRANSFORMS, REPORT)
FRAME_FOLDERS = ("frames", "warp", "coverage", "truth")


def check_destination(out: Path, options: ShotOptions, *inputs: object) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out}: it is a file, and must be a folder")
    earlier = _earlier_outputs(out)
    for name in FILES + FRAME_FOLDERS * options.save_frames + (WORLD,) * options.save_world:
        if (out / name).exists() and name not in earlier:
            raise InputError(f"{out / name} exists and is not from an earlier run of msd; choose another --out")
    if WORLD in earlier and not (options.save_world and isinstance(options, SampleOptions)):
        raise InputError(f"{out} holds a saved world, which this run would remove; choose another --out")
    for file in (file for name in earlier & set(FRAME_FOLDERS) for file in (out / name).glob("[!.]*")):
        if not (file.stem.isdecimal() and file.suffix == ".png"):
            raise InputError(f"{file} is not from an earlier run of msd, and would be removed; choose another --out")
    for given in (Path(each).resolve() for each in inputs if isinstance(each, str | Path) and Path(each).exists()):
        if given == out.resolve() or any(given.is_relative_to((out / name).resolve()) for name in earlier - {WORLD}):
            raise InputError(f"{given} is an input, which this run would change; choose another --out")


def check_new_file(path: Path | None) -> None:
    if path is not None:
        if path.exists():
            raise InputError(f"--out: {path} exists already")
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def staged_folder(out: Path, options: ShotOptions, run: str, progress: str) -> Iterator[tuple[Path, Path]]:
    """A scratch folder, and one inside it whose content moves into `out` if the block succeeds.

    If it fails, the scratch folder stays for the same `run` to find, provided that it holds a `progress` file.
    """
    scratch = out / f".unfinished-{run}"
    (new := scratch / "new").mkdir(parents=True, exist_ok=True)
    try:
        yield scratch, new
        check_destination(out, options)
        (scratch / progress).unlink(missing_ok=True)
        # The report lists what is ours, so it is the last of the old files to go and the first of the new to come.
        for name in _earlier_outputs(out) - {REPORT}:
            (out / name).rename(scratch / f"old-{name}")
        for entry in sorted(new.iterdir(), key=lambda entry: entry.name != REPORT):
            entry.replace(out / entry.name)
    finally:
        if not (scratch / progress).exists():
            shutil.rmtree(scratch)


def _earlier_outputs(out: Path) -> set[str]:
    try:
        listed = json.loads((out / REPORT).read_bytes())["msd_outputs"]
        return {name for name in (*FILES, *FRAME_FOLDERS, WORLD) if name in listed and (out / name).exists()}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
