"""How frames, pixels and samples map to latent cells and transformer tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from msd_schedule.clock import precise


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
        if self.kind == "causal":
            self.latent_frames(len(mask))  # refuses a ragged video, and says how to pad it
        return pool_mask(mask, (self.frames_per_latent, pixels, pixels), causal=self.kind == "causal")


def pool_mask(
    mask: Shaped[Tensor, "*pixels"],
    cell: Sequence[int],
    *,
    causal: bool = False,
    reduce: Literal["mean", "any", "all"] = "mean",
) -> Float[Tensor, "*tokens"]:
    """One value for each `cell` of the last axes: (16, 16) for an image, (4, 16, 16) for Wan's video, (512,) for audio.

    With `causal`, the first of those axes is time, and its first frame is a token by itself, as in most video
    autoencoders. `any` takes each cell's largest value and `all` its smallest. The mask's polarity is kept.
    """
    reducers: dict[str, Callable[[Tensor, int], Tensor]] = {"mean": torch.mean, "any": torch.amax, "all": torch.amin}
    if reduce not in reducers or not 0 < len(cell) <= mask.ndim or min(cell) < 1:
        raise ValueError(f"cannot pool a mask of shape {tuple(mask.shape)} to cells of {tuple(cell)} by {reduce!r}")
    pooled = precise(mask)
    for axis in range(-1, -len(cell) - 1, -1):
        alone = int(causal and axis == -len(cell))
        first, rest = pooled.split([alone, pooled.shape[axis] - alone], axis)
        if rest.shape[axis] % cell[axis]:
            needed = f"one more than a multiple of {cell[axis]}" if alone else f"a multiple of {cell[axis]}"
            raise ValueError(f"a mask of shape {tuple(mask.shape)} does not divide: axis {axis} must be {needed}")
        cells = rest.unflatten(axis, (rest.shape[axis] // cell[axis], cell[axis]))
        pooled = torch.cat([first, reducers[reduce](cells, axis)], axis)
    return pooled
