"""The scenes that `eval` and `ladder` score."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msd.demo_scene import procedural_capture
from msd.settings import DEFAULT_FRAMES
from msd_geometry.captures import Capture, open_capture


@dataclass(frozen=True)
class EvaluationScene:
    capture: Capture
    index: int | None
    """Among the held-out procedural scenes."""

    @property
    def group(self) -> str:
        return "captures" if self.index is None else "procedural"

    def noise_seed(self, seed: int) -> int:
        """Procedural scenes do not share their noise."""
        return seed + 7919 * (self.index or 0)


def open_scenes(procedural: int, captures: Sequence[Path]) -> list[EvaluationScene]:
    scenes = [EvaluationScene(procedural_capture(index, DEFAULT_FRAMES), index) for index in range(procedural)]
    return scenes + [EvaluationScene(open_capture(path), None) for path in dict.fromkeys(captures)]
