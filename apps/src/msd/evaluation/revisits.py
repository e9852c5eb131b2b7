"""The revisit benchmarks: look at a half-seen place, leave, come back, and compare."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm import tqdm

from msd.evaluation.intervals import mean_of
from msd.evaluation.pair_scores import PosedFrame, masked_psnr, match_errors, turned_psnr
from msd.outputs.report import Figures
from msd.pipeline.compose import Footage, WarpOnly
from msd.pipeline.loop import film_frames
from msd.pipeline.plan import FOLLOW_CAPTURE, Shot, plan_shot
from msd.pipeline.state import Pipeline
from msd.runtime import Stopwatch
from msd.settings import DEFAULT_OBSERVED, ShotOptions
from msd_geometry import Cameras, InputError, Size, splat
from msd_geometry.captures import Capture
from msd_geometry.images import to_bytes
from msd_geometry.paths import Move, Offsets, ease, interpolate_poses, move_cameras
from msd_geometry.progress import quiet
from msd_geometry.scores import baselines, gradients

SIZE = (240, 416)
TRUE_FRAME = 4
"""The capture's frame, this far past the observed ones, at which a first pass and a return meet the truth."""
PLACE = Offsets(right=0.05, yaw=40)
# No other frame of the path has these pitches or this height, so replaying frames cannot reach them.
TURNED = replace(PLACE, yaw=46, pitch=11)
DISPLACED = replace(PLACE, right=0.13, up=0.06, yaw=35, pitch=-4)
FAR_ENDS = {
    "moving_back": [Offsets(right=0.12, yaw=190)],
    "multi_visit": [Offsets(right=0.12, yaw=190), Offsets(right=-0.1, yaw=-110)],
}
HEADINGS = ((1, 0.0), (-1, 0.0), (1, 40.0), (-1, 40.0), (1, 100.0))
"""Sides and further turns to try, until enough of the place is unseen."""
MOST_SEEN = 0.75
SAMPLED_EVERY = 16
"""Of the frames between the stops, a pair in this many is scored for energy and camera error."""


@dataclass(frozen=True)
class Revisit:
    shot: Shot
    truth: torch.Tensor
    stops: dict[str, list[int]]
    """The frames at which the camera rests at `truth`, `place`, `turned` and `displaced`."""


def plan_revisit(capture: Capture, benchmark: str, away: int, device: torch.device, size: Size = SIZE) -> Revisit:
    observed = min(DEFAULT_OBSERVED, len(capture) - 1)
    size = size[::-1] if capture.size[0] > capture.size[1] else size
    options = ShotOptions(size=size, observe=max(1, observed), frames=observed + TRUE_FRAME)
    with quiet(capture.exact):
        shot = plan_shot(capture, FOLLOW_CAPTURE, options, device, Stopwatch())
    if shot.truth is None:
        raise InputError(f"{capture.name}: it has no frames to score against")
    stage = shot.stage()
    count = len(shot.opening)
    true_camera = shot.capture_cameras[-1:]

    def aimed(offsets: Offsets, side: int, further: float) -> Cameras:
        mirrored = replace(offsets, right=side * offsets.right, yaw=side * (offsets.yaw + further))
        return move_cameras(Move(mirrored, np.zeros(1, np.intp)), stage)

    def seen_share(heading: tuple[int, float]) -> float:
        return float(splat(shot.world.observed, aimed(PLACE, *heading).relative_to(stage.opening)).coverage.mean())

    heading = next((each for each in HEADINGS if seen_share(each) < MOST_SEEN), HEADINGS[0])

    def at(offsets: Offsets) -> Cameras:
        return aimed(offsets, *heading)

    legs = [("start", 0, stage.opening[-1:]), ("truth", 11, true_camera), ("place", 32, at(PLACE))]
    for far in FAR_ENDS[benchmark]:
        legs += [("far", away // 2, at(far)), ("place", away - away // 2, at(PLACE))]
        legs += [("turned", 13, at(TURNED)), ("displaced", 13, at(DISPLACED)), ("rest", 6, at(PLACE))]
    legs.append(("truth", 24, true_camera))
    shares = [np.linspace(0, 1, frames + 1)[1:] for _, frames, _ in legs[1:]]
    times = np.concatenate([leg + ease(share) for leg, share in enumerate(shares)])
    poses = interpolate_poses(torch.cat([camera.world_from_camera for *_, camera in legs]), range(len(legs)), times)
    cameras = stage.opening + Cameras(poses, true_camera.intrinsics.repeat(len(poses), 1), size)
    arrivals = count - 1 + np.cumsum([frames for _, frames, _ in legs])
    stops = {
        name: [int(frame) for (each, *_), frame in zip(legs, arrivals, strict=True) if each == name]
        for name in ("truth", "place", "turned", "displaced")
    }
    truth = shot.truth(range(len(shot.cameras) - 1, len(shot.cameras)))
    return Revisit(
        replace(shot, capture_cameras=cameras, cameras=cameras.relative_to(cameras), truth=None), truth, stops
    )


def film_revisit(revisit: Revisit, pipeline: Pipeline, between: bool = True) -> dict[int, PosedFrame]:
    """The stops and, if asked, some frames `between` them, at 8 bits."""
    cameras = revisit.shot.cameras
    first_new = len(revisit.shot.opening)
    stills = {}
    wanted = {frame for frames in revisit.stops.values() for frame in frames}
    if between:
        wanted |= {frame + step for frame in range(first_new, len(cameras) - 4, SAMPLED_EVERY) for step in (0, 4)}

    def keep(footage: Footage) -> None:
        for frame, image, coverage in zip(footage.span, footage.output, footage.coverage, strict=True):
            if frame in wanted:
                stills[frame] = PosedFrame(to_bytes(image[None]).cpu() / 255, cameras[[frame]], coverage.cpu() > 0)
        bar.update(footage.span.stop - bar.n)

    with tqdm(total=len(cameras), desc="revisiting", unit="frame", leave=False) as bar:
        film_frames(pipeline, revisit.shot, keep, wanted.__contains__)
    return stills


def revisit_baselines(revisit: Revisit) -> dict[str, dict[int, PosedFrame]]:
    revisits: dict[str, dict[int, PosedFrame]] = {}
    for frame, still in film_revisit(revisit, Pipeline(WarpOnly())).items():
        for name, image in baselines(still.image, still.covered[None].float(), revisit.shot.opening[-1].cpu()).items():
            revisits.setdefault(name, {})[frame] = replace(still, image=image)
    return revisits


def score_revisit(revisit: Revisit, stills: dict[int, PosedFrame]) -> Figures:
    first, *returns = (stills[frame] for frame in revisit.stops["place"])
    figures: Figures = {}
    for name, visits in (("same_pose", returns), ("turned", [stills[frame] for frame in revisit.stops["turned"]])):
        scores = [turned_psnr(first, visit) for visit in visits]
        figures |= {f"{name}_{kind}_psnr": mean_of([score[kind] for score in scores]) for kind in scores[0]}
    pairs = {
        "displaced": [(first, stills[frame]) for frame in revisit.stops["displaced"]],
        "camera": [(stills[frame], stills[frame + 4]) for frame in sorted(stills) if frame + 4 in stills],
    }
    for name, frames in pairs.items():
        for kind, error in match_errors(frames).items():
            figures |= {f"{name}_{kind}_px": error.pixels, f"{name}_{kind}_matches": error.matches}
    for name, frame in zip(("first_pass_psnr", "last_pass_psnr"), revisit.stops["truth"], strict=True):
        figures[name] = masked_psnr(stills[frame].image, revisit.truth, stills[frame].covered)
    # These cameras have no true pictures, so the observed frames say how much detail the scene has.
    energies = torch.cat(
        [gradients(still.image)[:, 0, still.regions()["imagined"][:-1, :-1]] for still in stills.values()], 1
    )
    scene = float(gradients(revisit.shot.opening).mean())
    return figures | {"unseen_energy": float(energies.mean()) / scene if energies.numel() and scene else None}
