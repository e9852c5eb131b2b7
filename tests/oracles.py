"""A scene with a closed-form answer, in numpy, that shares no code with the product."""

import json

import numpy as np
import torch
from PIL import Image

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
            distance = (level - origin[axis]) / rays[..., axis]
            x, y, z = np.moveaxis(origin + rays * distance[..., None], -1, 0)
            inside = {"wall": y > -1.2, "floor": z < wall, "panel": (abs(x) < 0.4) & (abs(y) < 0.4)}[name]
            hit = inside & (distance > 0) & (distance < depth)
            red = np.full_like(x, 0.95) if name == "panel" else 0.3 + 0.2 * np.sin(5 * x)
            pattern = np.stack([red, 0.5 + 0.3 * np.sin(4 * y + 3 * z), 0.4 + 0.3 * np.cos(3 * x + 2 * y)], -1)
            depth[hit], colour[hit] = distance[hit], pattern[hit]
        images.append(colour.transpose(2, 0, 1))
        depths.append(depth)
    return Views(cams, torch.from_numpy(np.stack(images)).float(), torch.from_numpy(np.stack(depths)).float())


def sweep(frames):
    return [pose(x=0.03 * frame, yaw=0.04 * frame) for frame in range(frames)]


def write_capture(folder, poses, size=(48, 64), world=None):
    """Save the scene as nerfstudio would, with `world` applied to every pose."""
    views, frames = ray_cast(cameras(poses, size)), []
    for name in ("images", "depth"):
        (folder / name).mkdir(parents=True)
    for index, matrix in enumerate(poses):
        colour = (views.images[index].permute(1, 2, 0).numpy() * 255).round().astype(np.uint8)
        Image.fromarray(colour).save(folder / f"images/{index}.png")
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
