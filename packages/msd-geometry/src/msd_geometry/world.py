"""A world: the observed memory, and the patches that were imagined into it."""

from dataclasses import dataclass, replace

import torch

from msd_geometry.free_space import FreeSpace
from msd_geometry.memory import Memory, build_memory
from msd_geometry.views import Views

REFUTED = 1.0
"""A depth with more error than this says nothing of what is empty."""


@dataclass(frozen=True)
class World:
    """The views are what is stored, and the points are lifted from them. The two layers mark which is which."""

    seen: Views
    observed: Memory
    free: FreeSpace
    patches: tuple[Views, ...] = ()
    """One view each. Its depth is whole, and its confidence is 0 wherever the world had the pixel already."""
    imagined: Memory | None = None

    @classmethod
    def of(cls, views: Views) -> "World":
        seen, depth = views.halved(), views.depth
        if seen.depth_error is not None:
            depth = torch.where(seen.depth_error < REFUTED, depth, 0)
        return cls(seen, build_memory(seen), FreeSpace.seen_by(seen.cameras, depth))

    @property
    def unit(self) -> float:
        return self.observed.scene_depth

    def lift(self, patch: Views) -> Memory:
        return replace(build_memory(patch), scene_depth=self.unit)

    def with_patches(self, patches: list[Views]) -> "World":
        if not patches:
            return self
        layers = [*([] if self.imagined is None else [self.imagined]), *map(self.lift, patches)]
        free = sum((FreeSpace.seen_by(patch.cameras, patch.depth) for patch in patches), self.free)
        return World(self.seen, self.observed, free, (*self.patches, *patches), Memory.join(layers))
