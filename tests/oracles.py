"""A scene with a closed-form answer, in numpy, that shares no code with the product."""

import json

import av
import numpy as np
import torch
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from msd_geometry import Cameras, Views

WALL, PANEL, FLOOR, SKY = 4.0, 2.0, 1.0, 1e4


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, 0, sin, x], [0, 1, 0, y], [-sin, 0, cos, z], [0, 0, 0, 1]])


def cameras(poses, size=(96, 128), focal=None):
    focal = focal or 0.9 * max(size)
    intrinsics = np.tile([focal, focal, size[1] / 2, size[0] / 2], (len(poses), 1))
    return Cameras(torch.from_numpy(np.stack(poses)), torch.from_numpy(intrinsics), size)


def ray_cast(cams, wall=WALL):
    """A red panel before a wall, on a floor, under a sky. Only the panel has any red above 0.6."""
    images, depths = [], []
    rows, columns = np.mgrid[: cams.size[0], : cams.size[1]] + 0.5
    for matrix, (fx, fy, cx, cy) in zip(cams.world_from_camera.numpy(), cams.intrinsics.numpy(), strict=True):
        rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)], -1) @ matrix[:3, :3].T
        origin, depth = matrix[:3, 3], np.full(cams.size, SKY)
        colour = np.tile([0.3, 0.5, 0.9], (*cams.size, 1))
        for name, axis, level in (("wall", 2, wall), ("floor", 1, FLOOR), ("panel", 2, PANEL)):
            distance = (level - origin[axis]) / (rays[..., axis] + 1e-12)
            x, y, z = np.moveaxis(origin + rays * distance[..., None], -1, 0)
            inside = {"wall": y > -1.2, "floor": z < wall, "panel": (abs(x) < 0.4) & (abs(y) < 0.4)}[name]
            hit = inside & (distance > 0) & (distance < depth)
            red = np.full_like(x, 0.95) if name == "panel" else 0.3 + 0.2 * np.sin(5 * x)
            pattern = np.stack([red, 0.5 + 0.3 * np.sin(4 * y + 3 * z), 0.4 + 0.3 * np.cos(3 * x + 2 * y)], -1)
            depth[hit], colour[hit] = distance[hit], pattern[hit]
        images.append(colour.transpose(2, 0, 1))
        depths.append(depth)
    return Views(cams, torch.from_numpy(np.stack(images)).float(), torch.from_numpy(np.stack(depths)).float())


_GRAIN = np.random.default_rng(0).random((256, 256, 3))


def _grain(u, v):
    layers = [
        [
            map_coordinates(_GRAIN[..., c], [u * scale + 9 * scale, v * scale], order=1, mode="grid-wrap")
            for c in range(3)
        ]
        for scale in (2, 6, 15)
    ]
    colour = np.moveaxis(np.mean(layers, 0), 0, -1)
    return (0.5 + 2.2 * (colour.mean(-1, keepdims=True) - 0.5) + 0.6 * (colour - 0.5)).clip(0.05, 0.95)


def room(cams, panels=None, blank=False, sky=False):
    """A grainy room, for feature matching, with a panel at z = 2.5 whose x in each view is given by `panels`.

    `blank` paints part of the far wall plain, and `sky` takes off the roof.
    """
    images, depths = [], []
    rows, columns = np.mgrid[: cams.size[0], : cams.size[1]] + 0.5
    for view, (matrix, (fx, fy, cx, cy)) in enumerate(
        zip(cams.world_from_camera.numpy(), cams.intrinsics.numpy(), strict=True)
    ):
        rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)], -1) @ matrix[:3, :3].T
        origin, depth, shift = matrix[:3, 3], np.full(cams.size, SKY), 0 if panels is None else panels[view]
        colour = np.tile([0.5, 0.7, 0.95], (*cams.size, 1))
        for axis, level in ((2, 5), (2, -4), (0, 3), (0, -3), (1, FLOOR), (1, -2.5), (2, 2.5)):
            distance = (level - origin[axis]) / (rays[..., axis] + 1e-12)
            points = origin + rays * distance[..., None] - [shift * (level == 2.5), 0, 0]
            hit = (distance > 0) & (distance < depth) & ((points[..., 1] > -0.8) | (not sky))
            if level == 2.5:
                hit &= (abs(points[..., :2]) < 0.4).all(-1)
            u, v = np.delete(points[hit], axis, -1).T
            paint = _grain(u + 7 * level, v) * ([1, 0.3, 0.3] if level == 2.5 else 1)
            paint[blank & (level == 5) & (u > 1) & (u < 2.2) & (abs(v + 0.5) < 0.7)] = 0.7
            depth[hit], colour[hit] = distance[hit], paint
        images.append(colour.transpose(2, 0, 1))
        depths.append(depth)
    return Views(cams, torch.from_numpy(np.stack(images)).float(), torch.from_numpy(np.stack(depths)).float())


def walk(frames):
    return [pose(x=0.09 * frame, y=0.05 * np.sin(frame), z=0.04 * frame, yaw=-0.02 * frame) for frame in range(frames)]


def to_bytes(image):
    return (image.permute(1, 2, 0).numpy() * 255).round().astype(np.uint8)


def write_photos(folder, views, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(views.images):
        Image.fromarray(to_bytes(image)).save(folder / f"{index}{suffix}")
    return folder


def write_video(path, pictures, codec="libx264", rotation=0, options=None, pixel_format="yuv420p"):
    with av.open(path, "w", options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}) as container:
        quality = {} if codec == "mpeg4" else {"crf": "10"}
        stream = container.add_stream(codec, 30, options or quality | {"g": "6"})
        (stream.cctx.height, stream.cctx.width), stream.cctx.pix_fmt = pictures[0].shape[:2], pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode())
    return path


def sweep(frames):
    return [pose(x=0.03 * frame, yaw=0.04 * frame) for frame in range(frames)]


def write_capture(folder, poses, size=(48, 64), world=None, scene=ray_cast):
    """Save the scene as nerfstudio would, with `world` applied to every pose."""
    views, frames = scene(cameras(poses, size)), []
    write_photos(folder / "images", views)
    (folder / "depth").mkdir()
    for index, matrix in enumerate(poses):
        millimetres = (views.depth[index].numpy() * 1000).clip(0, 60000).round().astype(np.uint16)
        Image.fromarray(millimetres).save(folder / f"depth/{index}.png")
        opengl = (np.eye(4) if world is None else world) @ matrix @ np.diag([1, -1, -1, 1])
        names = {"file_path": f"images/{index}.png", "depth_file_path": f"depth/{index}.png"}
        frames.append(names | {"transform_matrix": opengl.tolist()})
    fx, fy, cx, cy = views.cameras.intrinsics[0].tolist()
    header = {"w": size[1], "h": size[0], "fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy}
    (folder / "transforms.json").write_text(json.dumps(header | {"frames": frames}))
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def psnr(first, second, mask=None):
    error = (first - second).square().mean(-3)
    return float(-10 * (error if mask is None else error[mask]).mean().log10())


def tum_text(poses, seconds):
    rows = [
        [time, *each[:3, 3], *Rotation.from_matrix(each[:3, :3]).as_quat()]
        for time, each in zip(seconds, poses, strict=True)
    ]
    return "timestamp tx ty tz qx qy qz qw\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows)


def realestate_text(cams, microseconds):
    lines = ["https://example.com/watch"]
    for time, matrix, lens in zip(microseconds, cams.world_from_camera.numpy(), cams.intrinsics.numpy(), strict=True):
        numbers = [int(time), *lens / (cams.size[::-1] * 2), 0, 0, *np.linalg.inv(matrix)[:3].ravel()]
        lines.append(" ".join(map(str, numbers)))
    return "\n".join(lines)
