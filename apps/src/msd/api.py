"""The main job: a capture and a camera path in, a folder with a video out."""

from pathlib import Path

from msd.outputs.folder import check_destination
from msd.outputs.report import Report
from msd.pipeline.plan import plan_shot
from msd.pipeline.record import record
from msd.pipeline.state import Pipeline
from msd.runtime import Stopwatch, choose_device
from msd.settings import SampleOptions, ShotOptions
from msd_geometry.captures import Capture


def sample(
    capture: str | Path | Capture, path: str | Path, out: str | Path, options: SampleOptions | None = None
) -> Report:
    """Keep filming a capture or a saved world along `path`, which is a preset, a camera file or "capture".

    The result goes into `out`. If a run with the same inputs was interrupted there, this goes on from its last window.
    """
    options = options or SampleOptions()
    return _run(capture, path, Path(out), options, options)


def preview(
    capture: str | Path | Capture, path: str | Path, out: str | Path, options: ShotOptions | None = None
) -> Report:
    """The same with no model: the video is the warp along exactly that path."""
    return _run(capture, path, Path(out), options or ShotOptions(), None)


def _run(
    source: str | Path | Capture, path: str | Path, out: Path, options: ShotOptions, sampling: SampleOptions | None
) -> Report:
    stopwatch = Stopwatch()
    device = choose_device(options.device)
    check_destination(out, options, source, path)
    with stopwatch("loading"):
        pipeline = None if sampling is None else Pipeline.open(sampling, device)
    return record(plan_shot(source, path, options, device, stopwatch), pipeline, str(path), out, options, stopwatch)
