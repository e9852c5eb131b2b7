"""The options of a run. This module imports no tensor library, so that `msd --help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import tyro
from pydantic import BaseModel, ConfigDict, Field, field_validator

Size = tuple[int, int]
WriteBack = Literal["model", "geometry", "off"]

MOST_FRAMES = 1_000_000
MOST_VIEWS = 160
MOST_OUTPUT_PIXELS = 1080 * 1920
SHORTEST_SIDE = 32

_HEIGHT_BY_WIDTH = tyro.constructors.PrimitiveConstructorSpec[Size | None](
    nargs=1,
    metavar="HxW",
    instance_from_str=lambda words: _parse_size(words[0]),
    is_instance=lambda value: value is None or isinstance(value, tuple),
    str_from_instance=lambda value: ["None" if value is None else f"{value[0]}x{value[1]}"],
)


def _parse_size(text: str) -> Size:
    height, _, width = text.lower().partition("x")
    if not (height.isdecimal() and width.isdecimal()):
        raise ValueError(f"expected height x width, such as 480x832, not {text!r}")
    return int(height), int(width)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""


class ShotOptions(Options):
    """What is observed, and what is written."""

    frames: int = Field(81, ge=2, le=MOST_FRAMES)
    """Length of the whole video, observation included. A path that ends early gives fewer."""
    size: Annotated[Size | None, _HEIGHT_BY_WIDTH] = None
    """Of the video. By default 480x832, or 832x480 for a portrait capture."""
    fps: int = Field(16, ge=1, le=240)
    """Frames a second."""
    observe: int | None = Field(None, ge=1, le=MOST_VIEWS)
    """How many consecutive frames of the capture open the video. By default 18, or all of a shorter capture."""
    last_observed: Annotated[int | None, tyro.conf.arg(name="from")] = Field(None, ge=0)
    """The last observed frame, counted from 0. By default the observation is the start of the capture."""
    memory_views: int | None = Field(None, ge=1, le=MOST_VIEWS)
    """The most views in the memory: the observed ones and, by default, 14 from the rest. Not with --path capture."""
    geometry: Literal["auto", "vggt", "stereo", "capture"] = "auto"
    """Where depth and missing poses come from. auto: vggt if installed, else the capture's own depth, else stereo."""
    amount: float = Field(1, ge=-20, le=20)
    """Scales the camera move. A negative amount goes the other way."""
    anchor: Literal["auto", "world", "start"] = "auto"
    """Whether a camera file is in the capture's world, or a move to make from the last observed camera."""
    new_only: bool = False
    """Leave the observed frames out of what is written."""
    save_frames: bool = False
    """Also write frames/, warp/, coverage/ and, if known, truth/ as PNG files."""
    save_world: bool = False
    """Also write world.safetensors, which can be filmed again in place of a capture."""

    @field_validator("size")
    @classmethod
    def _fits_h264(cls, size: Size | None) -> Size | None:
        if size is not None and (size[0] % 2 or size[1] % 2):
            raise ValueError("H.264 needs an even height and width")
        if size is not None and (min(size) < SHORTEST_SIDE or max(size) > 4 * min(size)):
            raise ValueError(f"each side must be at least {SHORTEST_SIDE}, and at most 4 times the other")
        if size is not None and size[0] * size[1] > MOST_OUTPUT_PIXELS:
            raise ValueError("the limit is the area of 1080x1920")
        return size


class ModelOptions(Options):
    model: str = "small"
    """small, which ships with msd, or a checkpoint folder."""
    calendar: Literal["uniform", "hold", "sync", "continuous"] | None = None
    """Which tokens commit when. By default, the calendar that the checkpoint names."""
    steps: int = Field(24, ge=1, le=1000)
    """Forward passes of the transformer."""
    seed: int = Field(0, ge=0, lt=2**62)
    """The same seed gives the same video."""


class SampleOptions(ShotOptions, ModelOptions):
    """Everything that `msd sample` takes besides the capture, the path and the output folder."""

    write_back: WriteBack = "model"
    """Where remembered imagination gets its depth: the model, or the geometry source. off forgets after each window."""


class EvalOptions(ModelOptions):
    benchmark: Literal["keyframes", "moving_back", "multi_visit"] = "keyframes"
    """keyframes scores one window against the truth. The others leave a place and return to it."""
    scenes: int | None = Field(None, ge=0)
    """How many held-out procedural scenes. By default 16 for keyframes, and otherwise 4."""
    captures: tuple[Path, ...] = ()
    """Real captures to run a revisit benchmark on too."""
    away: int = Field(400, ge=128, le=100_000)
    """Frames between visits; at least two windows."""
    out: Path | None = None
    """A new JSON file for the means and each scene's scores. A revisit benchmark puts a PNG of the visits beside it."""


class TrainingOptions(Options):
    out: Path | None = None
    """Folder for the checkpoint. By default, a new one under runs/."""
    steps: int | None = Field(None, ge=1)
    """Stop after this many steps."""
    minutes: float | None = Field(None, gt=0)
    """Stop after this long. With neither limit, a run takes 5 minutes."""
    learning_rate: float = Field(2e-3, gt=0, le=1)
    """The peak; it warms up, holds, then falls to zero at the limit."""
    seed: int = Field(0, ge=0, lt=2**62)
    """Chooses the scenes and the noise. Change it when continuing a run, to get new scenes."""
