"""Writing a run's folder. Files appear only when all are whole, and only an earlier run's files are replaced."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from msd.filming import Footage
from msd.pictures import Picture, grid, heat_map, panel, to_picture
from msd_geometry import InputError

REPORT = "report.json"
FILES = ("video.mp4", "signals.mp4", "strip.png", "transforms.json", REPORT)
FRAME_FOLDERS = ("frames", "warp", "coverage", "truth")
STRIP_COLUMNS = 5
_BT601 = 6


def check_destination(out: Path, save_frames: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out}: it is a file, and must be a folder")
    earlier = _earlier_outputs(out)
    for name in FILES + (FRAME_FOLDERS if save_frames else ()):
        if (out / name).exists() and name not in earlier:
            raise InputError(f"{out / name} exists and is not from an earlier run of msd; choose another --out")


@contextmanager
def staged_folder(out: Path, save_frames: bool) -> Iterator[Path]:
    """A scratch folder whose content moves into `out` if the block succeeds."""
    check_destination(out, save_frames)
    earlier = _earlier_outputs(out)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        # The report lists what is ours, so it is the last of the old files to go and the first of the new to come.
        for name in earlier - {REPORT}:
            (out / name).rename(Path(scratch, name))
        for entry in sorted(new.iterdir(), key=lambda entry: entry.name != REPORT):
            entry.replace(out / entry.name)


def _earlier_outputs(out: Path) -> set[str]:
    try:
        listed = json.loads((out / REPORT).read_bytes())["msd_outputs"]
        return {name for name in FILES + FRAME_FOLDERS if name in listed and (out / name).exists()}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def frame_name(index: int) -> str:
    return f"{index:04d}.png"


class FootageWriter(ExitStack):
    """Streams `frames` frames into the videos, the strip and, if asked, PNG folders."""

    def __init__(self, folder: Path, frames: int, fps: int, save_frames: bool) -> None:
        super().__init__()
        self._folder, self._save_frames, self._written = folder, save_frames, 0
        self._video, self._signals = (self.enter_context(_Video(folder / name, fps)) for name in FILES[:2])
        self._strip_frames = {round(column * (frames - 1) / (STRIP_COLUMNS - 1)) for column in range(STRIP_COLUMNS)}
        self._strip_columns: list[list[Picture]] = []

    def add(self, footage: Footage, truth: Float[Tensor, "frames 3 height width"] | None) -> None:
        for index in range(len(footage.output)):
            rows = {} if truth is None else {"truth": to_picture(truth[index])}
            rows["knownness"] = heat_map(footage.knownness[index])
            rows["warp"], rows["output"] = to_picture(footage.warp[index]), to_picture(footage.output[index])
            panels = [panel(picture, f"{name} {self._written}") for name, picture in rows.items()]
            self._video.add(rows["output"])
            self._signals.add(grid([panels[:2], panels[2:]] if len(panels) == 4 else [panels]))
            if self._written in self._strip_frames:
                self._strip_columns.append(panels)
            if self._save_frames:
                self._save(rows["output"], rows["warp"], to_picture(footage.coverage[index]), rows.get("truth"))
            self._written += 1

    def write_strip(self) -> None:
        rows = [list(row) for row in zip(*self._strip_columns, strict=True)]
        Image.fromarray(grid(rows)).save(self._folder / "strip.png")

    def _save(self, *pictures: Picture | None) -> None:
        for name, picture in zip(FRAME_FOLDERS, pictures, strict=True):
            if picture is not None:
                (self._folder / name).mkdir(exist_ok=True)
                Image.fromarray(picture).save(self._folder / name / frame_name(self._written), compress_level=1)


class _Video:
    def __init__(self, path: Path, fps: int) -> None:
        self._container = av.open(path.absolute(), "w", options={"movflags": "+faststart"})
        # With mbtree on, x264 can encode the same frames differently from run to run.
        self._stream = self._container.add_stream("h264", fps, {"crf": "18", "preset": "veryfast", "mbtree": "0"})
        self._stream.pix_fmt = "yuv420p"
        # The encoder converts RGB by BT.601. Untagged, players would guess another matrix for large frames.
        self._stream.codec_context.colorspace = _BT601

    def add(self, picture: Picture) -> None:
        if not self._stream.codec_context.is_open:
            self._stream.height, self._stream.width = picture.shape[:2]
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

    def __enter__(self) -> "_Video":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._container.mux(self._stream.encode())
        self._container.close()
