"""Frames that are image files, with their depth maps and masks."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener
from torch import Tensor

from msd_geometry.cameras import Size
from msd_geometry.captures.capture import Capture, Frame, refuse_too_many
from msd_geometry.captures.lens import Lens, same_shape
from msd_geometry.contracts import InputError
from msd_geometry.files.text import as_input_error

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm")
LARGEST_IMAGE = 64_000_000
_ACCENTS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP", "PPM")
_CLOCKWISE_TURNS = {6: 1, 3: 2, 8: 3}
"""By EXIF orientation."""
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_UNTURNED_FROM_TURNED = torch.tensor([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], dtype=torch.float64)

register_heif_opener()


@dataclass(frozen=True)
class Header:
    size: Size
    """Upright."""
    turns: int
    """Quarter turns clockwise from the stored pixels to upright."""
    focal_35mm: float | None

    @property
    def stored_size(self) -> Size:
        return self.size[::-1] if self.turns % 2 else self.size


@dataclass(frozen=True)
class Listed:
    """A frame as a camera file lists it."""

    image: Path
    lens: Lens
    world_from_camera: Tensor
    depth: Path | None = None
    depth_unit: float = 1e-3
    mask: Path | None = None


def find_image(root: Path, name: str) -> Path:
    """The file that a camera file means, or if there is none, the path as written.

    A download may hold only reduced copies, as in `images_4/`, and a name may lack its suffix or differ in its case
    or in how its accents are encoded.
    """
    written = root / name
    folder, *rest = Path(name).parts or [""]
    reduced = [root.joinpath(f"{folder}_{factor}", *rest) for factor in (2, 4, 8) if rest]
    for place in (written, *reduced, root / "images" / written.name if Path(name).is_absolute() else written):
        suffixes = ("", ".png", ".jpg") if place.suffix.lower() not in PHOTO_SUFFIXES else ("",)
        for spelling in (
            place.name,
            place.stem + place.suffix.swapcase(),
            *(normalize(form, place.name) for form in _ACCENTS),
        ):
            for path in (place.parent / f"{spelling}{suffix}" for suffix in suffixes):
                if path.is_file():
                    return path
    return written


def read_header(path: Path) -> Header:
    # Our own limit is lower than Pillow's, and its message is enough.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning), _opened(path) as image:
        # PNG's own method would decode every pixel first.
        exif = Image.Image.getexif(image)
        orientation = exif.get(ExifTags.Base.Orientation)
        # Pillow gives a TIFF's size upright already.
        sideways = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        focal = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        size = image.size if sideways else (image.height, image.width)
    return Header(size, _CLOCKWISE_TURNS.get(orientation or 1, 0), focal if isinstance(focal, int) else None)


def open_photos(name: str, paths: Sequence[Path]) -> Capture:
    refuse_too_many(name, len(paths))
    frames = []
    for path in paths:
        header = read_header(path)
        lens = None
        if header.focal_35mm and 8 <= header.focal_35mm <= 1000:
            lens = Lens.centred(header.size, header.focal_35mm / _FULL_FRAME_DIAGONAL * math.hypot(*header.size))
        frames.append(Frame(str(path), header.size, partial(read_photo, path), lens, independent=True))
    return Capture(name, frames)


def open_listed(name: str, source: Path, listed: Sequence[Listed]) -> Capture:
    """The frames that `source` lists, less those whose image is missing."""
    refuse_too_many(source, len(listed))
    present = [entry for entry in listed if entry.image.is_file()]
    if not present:
        raise InputError(f"{source}: none of the {len(listed)} images that it lists exists, such as {listed[0].image}")
    missing = len(listed) - len(present)
    notes = (f"{source} lists {missing} frames that have no image; they are left out.",) if missing else ()
    return Capture(name, [_posed_frame(source, entry) for entry in present], notes)


def _posed_frame(source: Path, entry: Listed) -> Frame:
    header = read_header(entry.image)
    lens = entry.lens
    pose = entry.world_from_camera
    # COLMAP and nerfstudio ignore EXIF, so their cameras describe the stored pixels and must turn with them.
    turns = header.turns if same_shape(lens.size, header.stored_size) else 0
    for _ in range(turns):
        lens = lens.turned()
        pose = pose @ _UNTURNED_FROM_TURNED
    if not same_shape(lens.size, header.size):
        raise InputError(
            f"{entry.image}: {header.size[1]}x{header.size[0]} is not the shape that {source} states, "
            f"{entry.lens.size[1]:g}x{entry.lens.size[0]:g}"
        )
    depth = partial(_read_plane, entry.depth, header.size, turns, entry.depth_unit) if entry.depth else None
    mask = partial(_read_plane, entry.mask, header.size, turns, None) if entry.mask else None
    return Frame(
        str(entry.image), header.size, partial(read_photo, entry.image), lens, pose, depth, mask, independent=True
    )


def read_photo(path: Path, size: Size) -> Tensor:
    """Upright sRGB. What is transparent is white."""
    with _opened(path) as stored:
        factor = _reduction(stored.size, size)
        stored.draft(None, (stored.width // factor, stored.height // factor))
        image = ImageOps.exif_transpose(stored)
        profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
        if image.mode.startswith(("I", "F")):
            # Pillow clips deep gray instead of scaling it.
            levels = np.nan_to_num(np.asarray(image)) * (255 if image.mode == "F" else 1 / 257)
            image = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB").resize(size[::-1], Image.Resampling.BICUBIC)
        if profile:
            # Viewers show a picture whose profile is broken as sRGB.
            with suppress(ImageCms.PyCMSError):
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def _reduction(stored: Size, wanted: Size) -> int:
    """How many times smaller a JPEG can be decoded.

    Twice what is wanted leaves the resampling to the filter. A side that did not divide would be padded, and so shrink.
    """
    spare = min(large / small for large, small in zip(sorted(stored), sorted(wanted), strict=True)) / 2
    return math.gcd(*stored, max(factor for factor in (1, 2, 4, 8) if factor <= max(spare, 1)))


def _read_plane(path: Path, shape: Size, turns: int, unit: float | None, size: Size) -> Tensor:
    """A depth map, whose values are in `unit`s, or with no unit a mask."""
    if path.suffix.lower() == ".npy":
        with as_input_error(path, EOFError):
            values = np.load(path, mmap_mode="r", allow_pickle=False).squeeze()
            if values.ndim != 2 or not 0 < values.size <= LARGEST_IMAGE:
                raise ValueError(f"expected one value a pixel, not an array of shape {values.shape}")
            values = np.array(values, np.float32)
    else:
        with _opened(path) as stored:
            if unit and not stored.mode.startswith(("I", "F")):
                raise ValueError(f"depth must be a 16-bit gray image, not mode {stored.mode}")
            values = np.array(stored if unit else stored.convert("L"), np.float32)
    plane = torch.from_numpy(values).nan_to_num(0, 0, 0).clamp(min=0).rot90(-turns) * (unit or 1)
    if not same_shape((plane.shape[0], plane.shape[1]), shape):
        raise InputError(f"{path}: {plane.shape[1]}x{plane.shape[0]} is not the shape of its image")
    return F.interpolate(plane[None, None], size, mode="nearest-exact")[0]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    failures = SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError
    with as_input_error(path, *failures):
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > LARGEST_IMAGE:
                raise ValueError(f"larger than the limit of {LARGEST_IMAGE // 10**6} megapixels")
            yield image
