"""Telling what kind of capture a file or folder is."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from msd_geometry.captures import realestate
from msd_geometry.captures.capture import Capture
from msd_geometry.captures.colmap import find_model, open_colmap
from msd_geometry.captures.photos import PHOTO_SUFFIXES, open_photos
from msd_geometry.captures.transforms_json import open_transforms
from msd_geometry.captures.tum import open_tum
from msd_geometry.contracts import InputError
from msd_geometry.files.text import visible_files

_MPEG_STREAMS = (".mts", ".m2ts", ".ts", ".mpg")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".3gp", ".wmv", ".gif", *_MPEG_STREAMS)
STRAY_PICTURES = 3
"""Beside a video, this many are taken for its thumbnails."""
_TRANSFORMS = ("transforms.json", "transforms_train.json", "nerfstudio/transforms.json", "colmap/transforms.json")


def open_capture(location: str | Path) -> Capture:
    """A video, a folder of photos, or a nerfstudio, instant-ngp, DL3DV, COLMAP, TUM or RealEstate10K capture."""
    path = Path(location)
    name = str(location)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return _open_folder(name, path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return open_transforms(name, path)
    if suffix in PHOTO_SUFFIXES:
        return open_photos(name, [path])
    if suffix in (".txt", ".bin"):
        return _open_realestate(name, path) if realestate.is_camera_file(path) else _open_described(name, path)
    return _open_video(name, path)


def find_captures(root: Path) -> list[Path]:
    """Every capture in a tree. A described capture's folder is not looked into, and a link's loop is not followed."""
    found: list[Path] = []
    visited: set[Path] = set()

    def search(folder: Path) -> None:
        if folder.resolve() in visited:
            return
        visited.add(folder.resolve())
        try:
            described = any((folder / name).is_file() for name in (*_TRANSFORMS, "rgb.txt")) or find_model(folder)
            camera_files = [] if described else [*filter(realestate.is_camera_file, visible_files(folder, [".txt"]))]
            inner = sorted(each for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
            photos, videos = visible_files(folder, PHOTO_SUFFIXES), visible_files(folder, VIDEO_SUFFIXES)
        except (OSError, InputError):
            found.append(folder)  # opening it will say what is wrong
            return
        # Without its description, a scene's images/ and images_4/ would pass for two scenes.
        if described or any(re.fullmatch(r"images(_\d)?", each.name) for each in inner):
            found.append(folder)
            return
        posed = {file.stem for file in camera_files}
        found.extend(camera_files)
        if len(photos) > STRAY_PICTURES and not posed:
            found.append(folder)
        else:
            found.extend(video for video in videos if video.stem not in posed)
        for each in inner:
            if each.name not in posed:
                search(each)

    if not root.is_dir():
        raise InputError(f"{root}: no such folder")
    search(root)
    return found


def _open_folder(name: str, folder: Path) -> Capture:
    if transforms := next((folder / each for each in _TRANSFORMS if (folder / each).is_file()), None):
        return open_transforms(name, transforms)
    if model := find_model(folder):
        return open_colmap(name, model)
    if (folder / "rgb.txt").is_file():
        return open_tum(name, folder)
    if camera_files := list(filter(realestate.is_camera_file, visible_files(folder, [".txt"])[:20])):
        return _open_realestate(name, _only(folder, camera_files, "RealEstate10K camera files"))
    photos, videos = visible_files(folder, PHOTO_SUFFIXES), visible_files(folder, VIDEO_SUFFIXES)
    if len(photos) < 2 and (folder / "images").is_dir():
        photos = visible_files(folder / "images", PHOTO_SUFFIXES)
    # A live photo's video shares its name.
    videos = [video for video in videos if len(photos) < 2 or video.stem not in {photo.stem for photo in photos}]
    if videos and len(photos) <= STRAY_PICTURES:
        capture = _open_video(name, video := _only(folder, videos, "videos"))
        return replace(capture, notes=(*capture.notes, f"Reading {video}."))
    if not photos:
        raise InputError(f"{folder}: it holds no photos, video, transforms.json, COLMAP model or rgb.txt")
    notes = (f"Reading the {len(photos)} photos of {folder}; name {videos[0]} to use that instead.",) if videos else ()
    return replace(open_photos(name, photos), notes=notes)


def _open_described(name: str, path: Path) -> Capture:
    """A capture named by one of its own description files."""
    if path.stem in ("cameras", "images", "points3D") and find_model(path.parent):
        return open_colmap(name, path.with_stem("images"))
    if (path.parent / "rgb.txt").is_file():
        return open_tum(name, path.parent)
    raise InputError(f"{path}: it is not part of a COLMAP, TUM or RealEstate10K capture; a camera file goes in --path")


def _open_video(name: str, path: Path, cameras: Path | None = None) -> Capture:
    from msd_geometry.captures.video import VideoReader  # FFmpeg's libraries load only where used

    video = VideoReader(path)
    cameras = cameras or path.with_suffix(".txt")
    if not realestate.is_camera_file(cameras):
        return Capture(name, video.frames())
    return realestate.pose_frames(name, cameras, video.frames(), video.seconds * 1e6)


def _open_realestate(name: str, path: Path) -> Capture:
    if videos := [video for video in visible_files(path.parent, VIDEO_SUFFIXES) if video.stem == path.stem]:
        return _open_video(name, videos[0], path)
    for folder in filter(Path.is_dir, (path.with_suffix(""), path.parent / "images", path.parent)):
        if photos := visible_files(folder, PHOTO_SUFFIXES):
            times = np.array([float(photo.stem) if photo.stem.isdecimal() else -np.inf for photo in photos])
            return realestate.pose_frames(name, path, open_photos(name, photos).frames, times)
    raise InputError(f"{path}: no video or frames named {path.stem} lie beside it; a camera file alone goes in --path")


def _only(folder: Path, files: list[Path], kind: str) -> Path:
    if len(files) > 1:
        raise InputError(f"{folder}: it holds several {kind}; name one, such as {files[0]}")
    return files[0]
