"""What a run keeps after each window, so that the same command goes on from there."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, Field
from safetensors import SafetensorError

from msd import __version__
from msd.filming import Take
from msd.settings import ShotOptions
from msd_geometry.files import blaming
from msd_geometry.tensor_files import load_tensors, pack_views, save_tensors, unpack_views
from msd_train.scores import ScorerState

PROGRESS = "progress.safetensors"


class Tally(BaseModel):
    """Sums over the windows that are done."""

    windows: int = 0
    filmed: int = 0
    seen_frames: float = 0
    trusted_frames: float = 0
    doubted_frames: float = 0
    first_trusted_share: float | None = None
    scores: ScorerState = Field(default_factory=ScorerState)


def fingerprint(take: Take, options: ShotOptions) -> str:
    """Equal for runs that would film the same frames: it covers the options, the world, the path and the weights."""
    digest = hashlib.sha256(f"{__version__} {options.model_dump_json()}".encode())
    shot = take.shot
    tensors = [shot.capture_cameras.world_from_camera, shot.capture_cameras.intrinsics]
    tensors += pack_views([shot.world.seen, *shot.world.patches], "world").values()
    if take.model is not None:
        digest.update(take.model.identity.encode())
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def save_progress(folder: Path, take: Take, tally: Tally) -> None:
    patches = take.world.patches[len(take.shot.world.patches) :]
    tensors = pack_views(patches, "imagined") | {"context": take.context, "masked": (~take.kept_points).nonzero()[:, 0]}
    save_tensors(folder / PROGRESS, tensors, {"tally": tally.model_dump_json()})


def load_progress(folder: Path, take: Take) -> Tally:
    """Bring a new take to where an earlier run stopped, if one did."""
    if not (folder / PROGRESS).exists():
        return Tally()
    with blaming(f"{folder} is damaged; remove it to start again", SafetensorError, KeyError):
        tensors, metadata = load_tensors(folder / PROGRESS)
        tally = Tally.model_validate_json(metadata["tally"])
        device = take.context.device
        take.world = take.world.with_patches(unpack_views(tensors, "imagined", device))
        take.keep_points(take.kept_points.index_fill(0, tensors["masked"].to(device), False))
        take.context = tensors["context"].to(device)
        take.filmed = tally.filmed
    return tally
