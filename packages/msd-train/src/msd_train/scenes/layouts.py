"""Where things stand in a room or in the open air. Lengths are metres, and z points up."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from msd_train.scenes import textures
from msd_train.scenes.seeding import SeededRandom

Shape = Literal["box", "cylinder", "ball"]
Spot = tuple[float, float, float]
"""x, y and the yaw of a local frame."""


class Material(NamedTuple):
    texture: int
    period: float


class Solid(NamedTuple):
    centre: tuple[float, float, float]
    half_size: tuple[float, float, float]
    yaw: float
    shape: Shape
    material: Material


class Layout:
    """Collects solids and their textures, leaving out any that the camera would pass through."""

    def __init__(self, rng: SeededRandom, camera_centres: Tensor) -> None:
        self.rng = rng
        self.solids: list[Solid] = []
        self.textures: list[Tensor] = []
        self._route = camera_centres[::2].tolist()
        self.furniture = [self.material(kind(rng)) for kind in (textures.planks, textures.paint, textures.panels)]
        self.prints = [self.material(textures.collage(rng)) for _ in range(3)]
        self.plain = [self.material(textures.paint(rng)) for _ in range(3)]

    def material(self, texture: Tensor, scale: float = 1) -> Material:
        self.textures.append(texture)
        return Material(len(self.textures) - 1, scale * self.rng.uniform(0.8, 2))

    def add(
        self, spot: Spot, base: float, size: tuple[float, float, float], material: Material, shape: Shape = "box"
    ) -> bool:
        x, y, yaw = spot
        half = (size[0] / 2, size[1] / 2, size[2] / 2)
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        for px, py, pz in self._route:
            local = (px - x) * cos + (py - y) * sin, (py - y) * cos - (px - x) * sin, pz - base - half[2]
            if all(abs(offset) < extent + 0.3 for offset, extent in zip(local, half, strict=True)):
                return False
        self.solids.append(Solid((x, y, base + half[2]), half, yaw, shape, material))
        return True

    def anywhere(self, half_x: float, half_y: float) -> Spot:
        yaw = self.rng.choice([0, math.pi / 2, self.rng.uniform(0, math.tau)])
        return self.rng.uniform(-half_x, half_x), self.rng.uniform(-half_y, half_y), yaw

    def clutter(self, spot: Spot, top: float, width: float, depth: float) -> None:
        rng = self.rng
        for _ in range(rng.randint(1, 2 + int(5 * width))):
            x, y, yaw = _beside(spot, rng.uniform(-0.45, 0.45) * width, rng.uniform(-0.35, 0.35) * depth)
            size = rng.uniform(0.08, 0.35), rng.uniform(0.06, 0.28), rng.choice([0.01, rng.uniform(0.06, 0.35)])
            shape: Shape = rng.choice(["box", "box", "box", "cylinder", "ball"])
            self.add((x, y, yaw + rng.gauss(0, 0.5)), top, size, rng.choice(self.prints + self.plain), shape)

    def table(self, spot: Spot, width: float, depth: float, height: float, material: Material) -> None:
        self.add(spot, height - 0.05, (width, depth, 0.05), material)
        for along, across in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            self.add(
                _beside(spot, 0.44 * along * width, 0.44 * across * depth), 0, (0.06, 0.06, height - 0.05), material
            )

    def chair(self, spot: Spot, material: Material) -> None:
        self.table(spot, 0.45, 0.45, 0.46, material)
        for along in (-0.2, 0.2):
            self.add(_beside(spot, along, 0.2), 0.46, (0.05, 0.05, 0.45), material)
        for base in (0.6, 0.72, 0.84):
            self.add(_beside(spot, 0, 0.2), base, (0.4, 0.03, 0.07), material)


def _beside(spot: Spot, along: float, across: float) -> Spot:
    x, y, yaw = spot
    return x + along * math.cos(yaw) - across * math.sin(yaw), y + along * math.sin(yaw) + across * math.cos(yaw), yaw


def furnish_room(layout: Layout, reach: float) -> None:
    rng = layout.rng
    half_x, half_y = (reach + rng.uniform(0.9, 2.2) for _ in range(2))
    height = rng.uniform(2.5, 3.3)
    floor = layout.material(rng.choice([textures.planks, textures.tiles, textures.rough])(rng))
    walls = [layout.material(rng.choice([textures.paint, textures.tiles])(rng) * 0.7 + 0.25) for _ in range(2)]
    layout.add((0, 0, 0), -0.2, (2 * half_x, 2 * half_y, 0.2), floor)
    layout.add((0, 0, 0), height, (2 * half_x, 2 * half_y, 0.2), walls[0])
    for side in range(4):
        length, away = (half_x, half_y) if side % 2 == 0 else (half_y, half_x)
        wall = _beside((0, 0, side * math.pi / 2), 0, -away)
        layout.add(_beside(wall, 0, -0.1), -0.2, (2 * length + 0.4, 0.2, height + 0.4), rng.choice(walls))
        layout.add(wall, 0, (2 * length, 0.04, 0.1), layout.plain[0])
        _line_wall(layout, wall, length)
    for _ in range(rng.randint(1, 3)):
        spot = layout.anywhere(half_x - 1, half_y - 1)
        width = rng.uniform(0.8, 2)
        depth = rng.uniform(0.6, 1.1)
        layout.table(spot, width, depth, 0.75, rng.choice(layout.furniture[:2]))
        layout.clutter(spot, 0.75, width, depth)
        for _ in range(rng.randint(0, 2)):
            turned = spot[0], spot[1], spot[2] + rng.choice([0, math.pi]) + rng.gauss(0, 0.2)
            layout.chair(_beside(turned, rng.uniform(-0.4, 0.4) * width, depth / 2 + 0.1), layout.furniture[0])
    for _ in range(rng.randint(1, 5)):
        size = rng.uniform(0.3, 1), rng.uniform(0.3, 0.8), rng.choice([0.02, 0.4, 0.7, 1.6]) * rng.uniform(0.7, 1.2)
        shape: Shape = rng.choice(["box", "box", "cylinder", "ball"])
        layout.add(layout.anywhere(half_x, half_y), 0, size, rng.choice(layout.furniture + layout.prints), shape)


def _line_wall(layout: Layout, wall: Spot, half_length: float) -> None:
    """Counters, shelves, cupboards and pictures from one end of a wall to the other."""
    rng = layout.rng
    along = -half_length
    while along < half_length - 0.4:
        width = min(rng.uniform(0.7, 2.4), half_length - along)
        middle = along + width / 2
        material = rng.choice(layout.furniture)
        kind = rng.choices(["counter", "shelves", "cupboard", "bare"], [4, 3, 1.5, 2])[0]
        if kind == "counter":
            spot = _beside(wall, middle, 0.28)
            top = rng.uniform(0.5, 0.95)
            layout.add(spot, 0, (width, 0.55, top), material)
            layout.add(spot, top, (width, 0.62, 0.04), layout.plain[1])
            layout.clutter(spot, top + 0.04, width, 0.5)
        elif kind == "shelves":
            for level in range(rng.randint(2, 4)):
                spot = _beside(wall, middle, 0.15)
                top = 0.45 + 0.45 * level
                layout.add(spot, top - 0.04, (width, 0.3, 0.04), material)
                layout.clutter(spot, top, width, 0.2)
        elif kind == "cupboard":
            layout.add(_beside(wall, middle, 0.1), 0, (width, rng.uniform(0.1, 0.9), rng.uniform(1.6, 2.2)), material)
        if kind in ("counter", "bare"):
            for _ in range(rng.randint(0, 4)):
                size = rng.uniform(0.2, 0.9), rng.uniform(0.01, 0.1), rng.uniform(0.25, 0.8)
                spot = _beside(wall, along + rng.random() * width, 0)
                layout.add(spot, rng.uniform(0.9, 1.7), size, rng.choice(layout.prints))
        along += width + rng.choice([0, 0.3])


def build_open_air(layout: Layout, reach: float) -> None:
    rng = layout.rng
    green = torch.tensor([rng.uniform(0.15, 0.45), rng.uniform(0.3, 0.5), rng.uniform(0.08, 0.25)])
    leaves = layout.material(textures.rough(rng, green), 2)
    paving = layout.material(rng.choice([textures.tiles, textures.rough])(rng), 2)
    fronts = [layout.material(kind(rng), 3) for kind in (textures.panels, textures.panels, textures.tiles)]
    layout.add((0, 0, 0), -1, (600, 600, 1), rng.choice([leaves, layout.material(textures.rough(rng), 2)]))
    layout.add(layout.anywhere(2, 2), 0, (120, rng.uniform(2, 8), 0.02), paving)
    for _ in range(rng.randint(4, 16)):
        size = rng.uniform(4, 14), rng.uniform(4, 14), rng.log_uniform(3, 18)
        x, y, _ = _beside((0, 0, rng.uniform(0, math.tau)), reach + rng.uniform(7, 35), 0)
        layout.add((x, y, rng.choice([0, 0, rng.random()])), 0, size, rng.choice(fronts))
    for _ in range(rng.randint(4, 22)):
        spot = layout.anywhere(reach + 14, reach + 14)
        height = rng.choice([0, rng.uniform(1.5, 4)])
        if height and not layout.add(spot, 0, (0.3, 0.3, height + 0.5), layout.furniture[0], "cylinder"):
            continue
        for _ in range(3):
            side = (0.7 + 0.6 * height) * rng.uniform(0.6, 1.3)
            clump = _beside(spot, rng.gauss(0, 0.3 * side), rng.gauss(0, 0.3 * side))
            layout.add(clump, height + rng.uniform(-0.3, 0.2) * side, (side, side, side), leaves, "ball")
    for _ in range(rng.randint(0, 2)):
        spot = layout.anywhere(reach + 3, reach + 3)
        for post in range(-3, 4):
            layout.add(_beside(spot, 1.2 * post, 0), 0, (0.07, 0.07, 0.9), layout.plain[0])
        for base in (0.45, 0.85):
            layout.add(spot, base, (7.2, 0.05, 0.05), layout.plain[0])
    for _ in range(rng.randint(5, 18)):
        size = rng.uniform(0.4, 3), rng.uniform(0.4, 1.6), rng.uniform(0.3, 1.8)
        shape: Shape = rng.choice(["box", "box", "cylinder", "ball"])
        layout.add(layout.anywhere(reach + 6, reach + 6), 0, size, rng.choice(layout.furniture + layout.prints), shape)
