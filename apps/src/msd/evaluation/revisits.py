"""The revisit benchmarks: look at a half-seen place, leave, come back, and compare."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm import tqdm

from msd.evaluation.intervals import mean_of
from msd.evaluation.pair_scores import Still, masked_psnr, match_errors, turned_psnr
from msd.filming import Take
from msd.models import ChosenModel
from msd.pictures import to_bytes
from msd.report import Figures
from msd.runtime import Stopwatch, hushed
from msd.settings import DEFAULT_OBSERVED, ShotOptions
from msd.shot import FOLLOW_CAPTURE, Shot, plan_shot
from msd_geometry import Cameras, InputError, Size, splat
from msd_geometry.captures import Capture
from msd_geometry.paths.moves import Move, Offsets, ease, move_cameras
from msd_geometry.poses import interpolate_poses
from msd_train.scores import baselines, gradients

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
class Tour:
    shot: Shot
    truth: torch.Tensor
    stops: dict[str, list[int]]
    """The frames at which the camera rests at `truth`, `place`, `turned` and `displaced`."""


def plan_tour(capture: Capture, benchmark: str, away: int, device: torch.device, size: Size = SIZE) -> Tour:
    observed = min(DEFAULT_OBSERVED, len(capture) - 1)
    size = size[::-1] if capture.size[0] > capture.size[1] else size
    options = ShotOptions(size=size, observe=max(1, observed), frames=observed + TRUE_FRAME)
    with hushed(capture.exact):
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
    return Tour(replace(shot, capture_cameras=cameras, cameras=cameras.relative_to(cameras), truth=None), truth, stops)


def film_tour(tour: Tour, model: ChosenModel | None, between: bool = True) -> dict[int, Still]:
    """The stops and, if asked, some frames `between` them, at 8 bits. With no model, the warp."""
    take = Take(tour.shot, model, Stopwatch(), world_wanted=False)
    cameras = tour.shot.cameras
    stills = {}
    wanted = {frame for frames in tour.stops.values() for frame in frames}
    if between:
        wanted |= {frame + step for frame in range(take.filmed, len(cameras) - 4, SAMPLED_EVERY) for step in (0, 4)}
    with tqdm(total=len(cameras), desc="touring", unit="frame", leave=False) as bar:
        while not take.finished:
            for footage in take.next_window(wanted.__contains__):
                for frame, image, coverage in zip(footage.span, footage.output, footage.coverage, strict=True):
                    if frame in wanted:
                        stills[frame] = Still(to_bytes(image[None]).cpu() / 255, cameras[[frame]], coverage.cpu() > 0)
            bar.update(take.filmed - bar.n)
    return stills


def tour_baselines(tour: Tour) -> dict[str, dict[int, Still]]:
    tours: dict[str, dict[int, Still]] = {}
    for frame, still in film_tour(tour, None).items():
        for name, image in baselines(still.image, still.covered[None].float(), tour.shot.opening[-1].cpu()).items():
            tours.setdefault(name, {})[frame] = replace(still, image=image)
    return tours


def score_tour(tour: Tour, stills: dict[int, Still]) -> Figures:
    first, *returns = (stills[frame] for frame in tour.stops["place"])
    figures: Figures = {}
    for name, visits in (("same_pose", returns), ("turned", [stills[frame] for frame in tour.stops["turned"]])):
        scores = [turned_psnr(first, visit) for visit in visits]
        figures |= {f"{name}_{kind}_psnr": mean_of([score[kind] for score in scores]) for kind in scores[0]}
    pairs = {
        "displaced": [(first, stills[frame]) for frame in tour.stops["displaced"]],
        "camera": [(stills[frame], stills[frame + 4]) for frame in sorted(stills) if frame + 4 in stills],
    }
    for name, frames in pairs.items():
        for kind, error in match_errors(frames).items():
            figures |= {f"{name}_{kind}_px": error.pixels, f"{name}_{kind}_matches": error.matches}
    for name, frame in zip(("first_pass_psnr", "last_pass_psnr"), tour.stops["truth"], strict=True):
        figures[name] = masked_psnr(stills[frame].image, tour.truth, stills[frame].covered)
    # These cameras have no true pictures, so the observed frames say how much detail the scene has.
    energies = torch.cat(
        [gradients(still.image)[:, 0, still.regions()["imagined"][:-1, :-1]] for still in stills.values()], 1
    )
    scene = float(gradients(tour.shot.opening).mean())
    return figures | {"unseen_energy": float(energies.mean()) / scene if energies.numel() and scene else None}
