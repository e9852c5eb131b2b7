"""Keeping reconstructions for later runs. They are found by their inputs' content, and hold no pictures."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError

from msd_geometry.cameras import Size
from msd_geometry.captures.capture import Capture
from msd_geometry.captures.lens import Lens
from msd_geometry.files.tensors import load_tensors, pack_views, save_tensors, unpack_views
from msd_geometry.sources.choice import Sources
from msd_geometry.sources.reconstruction import Located, Reconstruction, hold_frames, reconstruct_held

MOST_BYTES = 2**30
"""Past this, the entries that were used longest ago are removed."""


class _Facts(BaseModel):
    frames: list[int]
    lenses: list[Lens | None]
    observed: list[int]
    method: str
    unit: float | None


def reconstruct_once(
    store: Path, capture: Capture, source: Sources, observed: Sequence[int], further: Sequence[int], size: Size
) -> tuple[Reconstruction, bool]:
    """As `reconstruct`, with the views halved. Also says whether the result came from `store`."""
    held = hold_frames(capture, source, observed, further, size)
    file = store / f"{_key(held.capture, source, observed, list(held.frames), size)}.safetensors"
    with suppress(OSError, SafetensorError, KeyError, ValueError, TypeError):  # absent or damaged: made anew
        return _load(file, held.capture, size), True
    made = reconstruct_held(held, source, observed, size)
    made = replace(made, views=made.views.halved())
    with suppress(OSError):  # a run does not need its cache
        _save(file, made)
        total = 0
        for entry in sorted(store.glob("*.safetensors"), key=lambda each: -each.stat().st_mtime):
            if (total := total + entry.stat().st_size) > MOST_BYTES:
                entry.unlink()
    return made, False


def _key(capture: Capture, source: Sources, observed: Sequence[int], frames: list[int], size: Size) -> str:
    digest = hashlib.sha256(repr((source.names, source.name, list(observed), frames, size, capture.size)).encode())
    for code in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(code.read_bytes())
    for frame in (capture.frames[index] for index in frames):
        digest.update(repr((frame.size, frame.lens)).encode())
        planes = [read(size) for read in (frame.read_image, frame.read_depth, frame.read_mask) if read]
        for tensor in planes if frame.world_from_camera is None else (*planes, frame.world_from_camera):
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def _save(file: Path, made: Reconstruction) -> None:
    located = made.located
    frames = [located.capture.frames[index] for index in made.frames]
    facts = _Facts(
        frames=made.frames,
        lenses=[frame.lens for frame in frames],
        observed=located.observed,
        method=located.method,
        unit=located.unit,
    )
    tensors = pack_views([made.views], "seen")
    del tensors["seen.0.images"]
    tensors["poses"] = located.capture.cameras(made.frames, made.views.cameras.size).world_from_camera
    save_tensors(file, tensors, {"facts": facts.model_dump_json()})


def _load(file: Path, capture: Capture, size: Size) -> Reconstruction:
    tensors, metadata = load_tensors(file)
    facts = _Facts.model_validate_json(metadata["facts"])
    placed = zip(facts.frames, facts.lenses, tensors["poses"], strict=True)
    capture = capture.replacing(
        {index: replace(capture.frames[index], lens=lens, world_from_camera=pose) for index, lens, pose in placed}
    )
    tensors["seen.0.images"] = capture.images(facts.frames, size).half()
    os.utime(file)
    (views,) = unpack_views(tensors, "seen", torch.device("cpu"))
    return Reconstruction(views, facts.frames, Located(capture, facts.observed, facts.method, facts.unit))
