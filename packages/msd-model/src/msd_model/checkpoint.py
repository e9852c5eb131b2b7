"""Checkpoint folders: `model.json`, and the safetensors files that it lists."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar

import safetensors.torch
import torch
from pydantic import JsonValue, StringConstraints, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn

from msd_geometry import InputError, Settings
from msd_geometry.contracts import first_problem
from msd_geometry.files import replacing
from msd_model.codec import CodecConfig, KeyframeCodec
from msd_model.dit import DiT, DiTConfig
from msd_model.model import Model, SamplingDefaults

SMALL_MODEL = Path(__file__).parent / "small"
MANIFEST = "model.json"
FORMAT_VERSION = 1
SHARD_BYTES = 15 * 2**20

Config = TypeVar("Config", bound=Settings)


class Part(Settings, Generic[Config]):
    config: Config
    files: list[Annotated[str, StringConstraints(pattern=r"^[\w.-]+\.safetensors$")]]


class Manifest(Settings):
    format_version: Literal[1] = 1
    codec: Part[CodecConfig]
    dit: Part[DiTConfig] | None
    defaults: SamplingDefaults
    training: dict[str, JsonValue]

    @property
    def files(self) -> set[str]:
        return {*self.codec.files, *(self.dit.files if self.dit else ())}


def load_model(folder: Path = SMALL_MODEL, device: torch.device | str = "cpu") -> Model:
    manifest = read_manifest(folder)
    if manifest.dit is None:
        raise InputError(f"{folder} holds only a codec: train a model on it with `msd train EXPERIMENT --codec DIR`")
    with torch.device("meta"):
        dit = DiT(manifest.dit.config)
    _load_weights(dit, folder, manifest.dit.files)
    return Model(load_codec(folder, device), dit.to(device).eval(), manifest.defaults, manifest.training)


def load_codec(folder: Path = SMALL_MODEL, device: torch.device | str = "cpu") -> KeyframeCodec:
    part = read_manifest(folder).codec
    codec = KeyframeCodec(part.config)
    _load_weights(codec, folder, part.files)
    return codec.to(device).eval()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"format version {version} is newer than this release reads: upgrade msd")
        return Manifest.model_validate(fields)
    except OSError as error:
        raise InputError(f"{folder} is not a checkpoint folder: {MANIFEST}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def save_checkpoint(
    folder: Path, codec: KeyframeCodec, dit: DiT | None, defaults: SamplingDefaults, training: dict[str, JsonValue]
) -> None:
    """Weights files are named by their content and the manifest is replaced last, so a crash keeps the old model."""
    folder.mkdir(parents=True, exist_ok=True)
    old_files = read_manifest(folder).files if (folder / MANIFEST).exists() else set()
    manifest = Manifest(
        codec=Part(config=codec.config, files=_save_weights(codec, folder, "codec")),
        dit=None if dit is None else Part(config=dit.config, files=_save_weights(dit, folder, "dit")),
        defaults=defaults,
        training=training,
    )
    write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
    for name in old_files - manifest.files:
        (folder / name).unlink(missing_ok=True)


def _save_weights(module: nn.Module, folder: Path, prefix: str) -> list[str]:
    shards: list[dict[str, Tensor]] = [{}]
    for name, tensor in module.state_dict().items():
        # Matrices are nearly all of the size, and lose nothing that matters in fp16.
        stored = (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        if shards[-1] and sum(each.nbytes for each in shards[-1].values()) + stored.nbytes > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = stored
    files = []
    for index, shard in enumerate(shards):
        content = safetensors.torch.save(shard)
        files.append(f"{prefix}-{index}-{hashlib.sha256(content).hexdigest()[:8]}.safetensors")
        write_atomically(folder / files[-1], content)
    return files


def _load_weights(module: nn.Module, folder: Path, files: list[str]) -> None:
    weights: dict[str, Tensor] = {}
    for name in files:
        try:
            shard = safetensors.torch.load_file(folder / name)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{folder / name}: cannot read these weights: {error}") from error
        weights |= {key: value.float() if value.is_floating_point() else value for key, value in shard.items()}
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{folder}: some weights are not finite")
    try:
        module.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"{folder}: the weights do not fit the model that {MANIFEST} describes") from error


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
