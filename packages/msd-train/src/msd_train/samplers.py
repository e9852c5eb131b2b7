"""Which clips each step trains on. That depends on the seed and the step alone, so a run can resume anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from random import Random
from typing import Protocol

import torch

from msd_model import Codec
from msd_train.cache import ClipCache
from msd_train.clips import ClipSettings, RecentScenes, clip_size, film_clip
from msd_train.objective import EncodedClip, encode_clip

LATENTS_PER_STEP = {"cpu": 42, "cuda": 252}
USES_PER_CLIP = 6
RECENT_SCENES = 192
CPU_EXCERPTS = ((0.0, 1 / 7), (0.35, 1 / 3), (0.7, 1.0))
"""From this progress on, batches may hold excerpts of this share of a clip.

Attention's cost grows with length, so a CPU learns single frames on short excerpts before it meets whole clips.
"""
UNPROMPTED_SHARE = 0.1
"""Guidance needs the model to know the empty prompt."""


class ClipSampler(Protocol):
    def batch(self, step: int, progress: float) -> list[Callable[[], EncodedClip]]:
        """Clips of one shape. Each is made when it is called, so a rank pays only for its own."""


class ProceduralSampler:
    def __init__(self, codec: Codec, clips: ClipSettings, seed: int, batch: int | None, excerpts: bool) -> None:
        self._codec = codec
        self._clips = clips
        self._seed = seed
        self._latents = len(codec.layout.latent_frames(clips.frames))
        self._latents_per_step = batch * self._latents if batch else LATENTS_PER_STEP[codec.device.type]
        self._excerpts = CPU_EXCERPTS if excerpts and codec.device.type == "cpu" else ((0.0, 1.0),)
        self._scenes = RecentScenes(self._film, seed, RECENT_SCENES)

    def batch(self, step: int, progress: float) -> list[Callable[[], EncodedClip]]:
        random = Random(f"{self._seed}/clips/{step}")
        share = random.choice([share for start, share in self._excerpts if start <= progress])
        length = max(1, round(self._latents * share))
        # The first steps reach for extra scenes, or the few that exist would be used far more than their share.
        recent = self._scenes.seeds(
            2 + min(step, 32) + step * self._latents_per_step // (self._latents * USES_PER_CLIP)
        )
        size = clip_size(random.choice(recent), self._clips)
        alike = [seed for seed in recent if clip_size(seed, self._clips) == size]
        return [
            partial(self._excerpt, seed, random.randint(0, self._latents - length), length)
            for seed in random.choices(alike, k=max(1, self._latents_per_step // length))
        ]

    def _film(self, seed: str) -> EncodedClip:
        return encode_clip(film_clip(seed, self._clips, self._codec.layout, self._codec.device), self._codec)

    def _excerpt(self, seed: str, first: int, length: int) -> EncodedClip:
        return self._scenes.filmed(seed).latent_frames(slice(first, first + length))


@dataclass(frozen=True)
class CachedSampler:
    """Each training clip once an epoch, in a new order."""

    cache: ClipCache
    seed: int
    clips_per_step: int
    device: torch.device
    prompted: bool

    def batch(self, step: int, progress: float) -> list[Callable[[], EncodedClip]]:
        return [partial(self._draw, step * self.clips_per_step + index) for index in range(self.clips_per_step)]

    def _draw(self, number: int) -> EncodedClip:
        files = self.cache.clips["train"]
        epoch, place = divmod(number, len(files))
        stored = self.cache.read(files[_shuffled(len(files), f"{self.seed}/epoch/{epoch}")[place]], self.device)
        if not self.prompted:
            return stored.clip
        unprompted = Random(f"{self.seed}/prompt/{number}").random() < UNPROMPTED_SHARE
        return replace(stored.clip, words=self.cache.words("" if unprompted else stored.prompt))


@lru_cache(2)
def _shuffled(count: int, seed: str) -> list[int]:
    return Random(seed).sample(range(count), count)
