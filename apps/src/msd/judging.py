"""Scoring a shot's new frames against the capture's own, which reach nothing but this and the pictures."""

import torch
from jaxtyping import Float
from torch import Tensor

from msd.filming import Footage
from msd.pictures import to_bytes
from msd.shot import Shot, read_frames
from msd_geometry.visibility import measured_points, plain_coverage
from msd_train.scores import Scorer, baselines


class Judge:
    def __init__(self, shot: Shot, true_frames: list[int]) -> None:
        self.scorer = Scorer()
        self._shot, self._points = shot, measured_points(shot.views)
        # Read now, so that a broken file stops the run before the model starts.
        self._future = torch.cat(
            [to_bytes(read_frames(shot.capture, [frame], shot.cameras.size)) for frame in true_frames]
        )

    def score(self, footage: Footage) -> Float[Tensor, "frames 3 height width"]:
        """Add the footage to the scores if it is new, and return its truth."""
        first_new = len(self._shot.opening)
        if footage.first < first_new:
            return footage.output
        truth = self._future[footage.first - first_new : footage.span.stop - first_new].to(footage.output) / 255
        methods = {"output": footage.output} | baselines(footage.warp, footage.coverage, self._shot.opening[-1])
        plain = plain_coverage(self._points, self._shot.cameras[footage.span])
        # At 8 bits, the scores are those of the saved frames.
        saved = {name: to_bytes(frames) / 255 for name, frames in methods.items()}
        self.scorer.add(saved, truth, {"memory_coverage": footage.coverage > 0, "plain_z_buffer": plain})
        return truth
