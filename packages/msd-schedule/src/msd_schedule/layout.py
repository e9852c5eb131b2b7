"""How the frames and pixels of a video map to latent cells and transformer tokens."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class TokenLayout:
    """Latent 0 is frame 0. With stride n, latent i is frame ni (`keyframe`) or frames ni-n+1 to ni (`causal`)."""

    kind: Literal["causal", "keyframe"]
    frame_stride: int = 4
    cell_pixels: int = 8
    patch_cells: int = 2

    def __post_init__(self) -> None:
        if self.kind not in ("causal", "keyframe"):
            raise ValueError(f"unknown layout {self.kind!r}: use 'causal' or 'keyframe'")

    @property
    def token_pixels(self) -> int:
        return self.cell_pixels * self.patch_cells

    @property
    def frames_per_latent(self) -> int:
        """Of the `encoded_frames`, after the first."""
        return self.frame_stride if self.kind == "causal" else 1

    def padded_length(self, frames: int) -> int:
        """The shortest video of at least `frames` that ends on a whole latent."""
        return frames + (1 - frames) % self.frame_stride

    def latent_frames(self, frames: int) -> list[int]:
        """The last frame of each latent."""
        if frames != self.padded_length(frames):
            raise ValueError(f"{frames} frames do not end on a whole latent: pad to {self.padded_length(frames)}")
        return list(range(0, frames, self.frame_stride))

    def encoded_frames(self, frames: int) -> list[int]:
        """The frames that a codec with this layout reads."""
        last_frames = self.latent_frames(frames)
        return last_frames if self.kind == "keyframe" else list(range(frames))

    def pool_to_cells(self, mask: Float[Tensor, "encoded height width"]) -> Float[Tensor, "latents rows columns"]:
        """Average a mask of the `encoded_frames` over each latent cell."""
        return self._pool(mask, self.cell_pixels)

    def pool_to_tokens(self, mask: Float[Tensor, "encoded height width"]) -> Float[Tensor, "latents rows columns"]:
        """Average a mask of the `encoded_frames` over each token."""
        return self._pool(mask, self.token_pixels)

    def _pool(self, mask: Tensor, pixels: int) -> Tensor:
        frames, height, width = mask.shape
        if height % pixels or width % pixels:
            raise ValueError(f"a {height}x{width} mask does not divide into squares of {pixels} pixels")
        pooled = F.avg_pool2d(mask, pixels)
        if self.kind == "keyframe":
            return pooled
        groups = len(self.latent_frames(frames)) - 1
        return torch.cat([pooled[:1], pooled[1:].unflatten(0, (groups, self.frame_stride)).mean(1)])
