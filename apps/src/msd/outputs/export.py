"""The `export` command: a world as points or a mesh, or a run's frames as a dataset."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Literal

import av
import torch

from msd.outputs.folder import FRAME_FOLDERS, REPORT, TRANSFORMS, VIDEOS, WORLD, check_new_file
from msd.outputs.video import frame_name
from msd.pipeline.observe import observe
from msd.pipeline.plan import output_size
from msd.runtime import Stopwatch
from msd.settings import ExportOptions, ShotOptions
from msd_geometry import InputError
from msd_geometry.captures import open_capture
from msd_geometry.files import as_input_error, read_text
from msd_geometry.progress import progress, say
from msd_geometry.surfaces import load_open3d, write_mesh, write_points
from msd_geometry.world import SUFFIX, StoredWorld, load_world

MESH_SUFFIXES = (".ply", ".obj", ".glb")


def export(
    source: str | Path,
    kind: Literal["points", "mesh", "dataset"],
    out: str | Path,
    options: ExportOptions | None = None,
) -> None:
    """`source` is the folder of a run; for points or a mesh, it may also be a saved world or a capture."""
    source = Path(source)
    out = Path(out)
    options = options or ExportOptions()
    suffixes = {"points": MESH_SUFFIXES[:1], "mesh": MESH_SUFFIXES}.get(kind)
    if suffixes and out.suffix.lower() not in suffixes:
        raise InputError(f"--out {out}: it must end in {' or '.join(suffixes)}")
    if suffixes:
        load_open3d()
    check_new_file(out)
    with tempfile.TemporaryDirectory(prefix=".msd-", dir=out.parent) as scratch:
        made = Path(scratch, f"export{out.suffix.lower()}")
        if kind == "dataset":
            _write_dataset(source, made)
        else:
            write = write_points if kind == "points" else write_mesh
            with as_input_error(source):
                say(write(_world(source, options), made, options.voxel, not options.observed_only))
        made.rename(out)


def _world(source: Path, options: ExportOptions) -> StoredWorld:
    cpu = torch.device("cpu")
    if (source / REPORT).is_file() and not (source / WORLD).is_file():
        raise InputError(f"{source}: that run kept no world; give `msd sample` --save-world")
    if source.suffix.lower() == SUFFIX or (source / WORLD).is_file():
        return load_world(source / WORLD if source.is_dir() else source, cpu)
    capture = open_capture(source)
    shot = ShotOptions(geometry=options.geometry, memory_views=options.memory_views)
    return observe(capture, output_size(capture.size), shot, False, cpu, Stopwatch()).stored


def _write_dataset(run: Path, out: Path) -> None:
    """From the run's PNG frames if it kept them, and otherwise from its video."""
    if not (run / REPORT).is_file():
        raise InputError(f"{run}: it has no {REPORT}, so it is not the folder of a run of `msd sample`")
    (out / "images").mkdir(parents=True)
    with as_input_error(run / TRANSFORMS, KeyError, TypeError):
        transforms = json.loads(read_text(run / TRANSFORMS))
        names = [frame_name(index) for index in range(len(transforms["frames"]))]
        for frame, name in zip(transforms["frames"], names, strict=True):
            frame["file_path"] = f"images/{name}"
    if (frames := run / FRAME_FOLDERS[0]).is_dir():
        for name in progress(names, "copying", "frame"):
            shutil.copyfile(frames / name, out / "images" / name)
    else:
        with as_input_error(run / VIDEOS[0], av.FFmpegError), av.open((run / VIDEOS[0]).absolute()) as video:
            for name, frame in zip(progress(names, "decoding", "frame"), video.decode(video=0), strict=True):
                frame.to_image().save(out / "images" / name, compress_level=1)
    (out / TRANSFORMS).write_text(json.dumps(transforms, indent=1), "utf-8")
