"""Score the stereo against a depth sensor, and the splat against a plain z-buffer of the same points.

python tools/geometry_benchmark.py CAPTURE [CAPTURE ...]
"""

import sys
from collections import defaultdict

import torch
from torch import Tensor

from msd.settings import DEFAULT_FRAMES, DEFAULT_OBSERVED
from msd_geometry import Cameras, Memory, Views, build_memory, limited_size, splat
from msd_geometry.captures import Capture, open_capture
from msd_geometry.scores import decibels
from msd_geometry.sources import choose_source, reconstruct

PIXELS = 480 * 832
FUTURE = range(DEFAULT_OBSERVED, DEFAULT_FRAMES, 2)


def z_buffer(memory: Memory, camera: Cameras) -> tuple[Tensor, Tensor]:
    """Each pixel's nearest point, at one pixel a point: colour and coverage."""
    height, width = camera.size
    projected = camera.project(memory.position.T[None])
    inside = camera.in_view(projected)[0]
    x, y, z = projected[0][:, inside]
    pixel = y.long() * width + x.long()
    nearest = torch.full((height * width,), torch.inf).scatter_reduce(0, pixel, z, "amin")
    wins = z == nearest[pixel]
    colour = torch.zeros(height * width, 3)
    colour[pixel[wins]] = memory.colour[inside][wins]
    return colour.T.reshape(3, height, width), nearest.isfinite().view(height, width)


def views_from(capture: Capture, name: str) -> Views:
    observed = range(DEFAULT_OBSERVED)
    source = choose_source(name, capture, observed, torch.device("cpu"))
    return reconstruct(capture, source, observed, [], limited_size(capture.size, PIXELS)).views


def score(capture: Capture) -> None:
    stereo = views_from(capture, "stereo")
    size = stereo.cameras.size
    memories = {"stereo": build_memory(stereo)}
    if capture.has_depth([0]):
        sensor = views_from(capture, "capture")
        memories["sensor"] = build_memory(sensor)
        measured = sensor.depth > 0
        trusted = measured if stereo.confidence is None else measured & (stereo.confidence >= 0.5)
        error = (stereo.depth / sensor.depth - 1).abs()
        print(f"  stereo depth: trusted on {trusted.sum() / measured.sum():.1%} of the sensor's pixels, ", end="")
        print(f"median error {error[trusted].median():.1%} there and {error[measured].median():.1%} on all")
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(4))

    def compare(name: str, first: Tensor, second: Tensor, truth: Tensor, mask: Tensor) -> None:
        errors = [((each - truth).square().mean(0) * mask).sum() for each in (first, second)]
        sums[name] += torch.tensor([*errors, mask.sum(), mask.numel()])

    for frame in (frame for frame in FUTURE if frame < len(capture)):
        camera = capture.cameras([frame], size).relative_to(capture.cameras([0], size))
        truth = capture.images([frame], size)[0]
        warps = {name: splat(each, camera) for name, each in memories.items()}
        source = list(memories)[-1]
        colour = warps[source].colour[0]
        seen = warps[source].coverage[0] > 0
        plain, covered = z_buffer(memories[source], camera)
        compare(f"splat / z-buffer ({source}), where both draw", colour, plain, truth, seen & covered)
        compare(f"splat / z-buffer ({source}), where the z-buffer draws", colour, plain, truth, covered)
        if source == "sensor":
            both = seen & (warps["stereo"].coverage[0] > 0)
            compare("stereo / sensor warp, where both draw", warps["stereo"].colour[0], colour, truth, both)
    for name, (first, second, pixels, total) in sums.items():
        scores = " / ".join(f"{decibels(float(error / pixels)):.2f}" for error in (first, second))
        print(f"  {name}: {scores} dB on {pixels / total:.0%}")


if __name__ == "__main__":
    for location in sys.argv[1:]:
        print(location)
        score(open_capture(location))
