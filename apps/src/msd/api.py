"""The main job: a capture and a camera path in, a folder with a video out."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from tqdm import tqdm

from msd.filming import Take
from msd.footage import FootageWriter, frame_name
from msd.judging import Judge
from msd.models import ChosenModel, open_model
from msd.outputs import REPORT, TRANSFORMS, WORLD, check_destination, staged_folder
from msd.report import Report
from msd.resuming import PROGRESS, Tally, fingerprint, load_progress, save_progress
from msd.runtime import Stopwatch, choose_device, describe_device, peak_gpu_memory, say
from msd.settings import SampleOptions, ShotOptions
from msd.shot import Shot, plan_shot
from msd_geometry.captures import Capture, cameras_to_json
from msd_geometry.world_file import save_world
from msd_train.scores import Scorer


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
        model = None if sampling is None else open_model(sampling, device)
    return film(plan_shot(source, path, options, device, stopwatch), model, str(path), out, options, stopwatch)


def film(
    shot: Shot,
    model: ChosenModel | None,
    path: str,
    out: Path,
    options: ShotOptions,
    stopwatch: Stopwatch,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Report:
    """Film a planned shot into `out`. `on_progress` gets the share that is done, and can raise to stop the run."""
    device = shot.opening.device
    if model is not None:
        with stopwatch("loading"):
            model.move_to(device)
    take = Take(shot, model, stopwatch, options.save_world)
    observed = len(shot.opening)
    size = shot.cameras.size
    new = len(shot.cameras) - observed
    settings = options.model_dump(mode="json") | {"size": list(size), "observe": observed}
    if model is not None:
        settings |= model.settings.model_dump(include={"calendar", "prompt", "negative_prompt", "guidance"})
    say(f"Model: {model.describe() if model else 'none'}. Device: {describe_device(device)}.")
    say(f"{observed} observed and {new} new frames at {size[0]}x{size[1]}.")

    with staged_folder(out, options, fingerprint(take, options), PROGRESS) as (scratch, folder):
        written = range(observed if options.new_only else 0, len(shot.cameras))
        writer = FootageWriter(scratch, folder, written, options.fps, options.save_frames)
        tally = _film(take, writer, scratch, on_progress)
        with stopwatch("writing"):
            writer.finish(tally.windows)
            names = [f"frames/{frame_name(index)}" for index in range(len(written))]
            (folder / TRANSFORMS).write_text(cameras_to_json(shot.capture_cameras[written], names), "utf-8")
            if options.save_world:
                save_world(folder / WORLD, replace(shot.stored, world=take.world))
        report = Report(
            capture=shot.name,
            path=path,
            geometry=shot.geometry,
            device=describe_device(device),
            settings=settings,
            frames=len(written),
            windows=tally.windows,
            memory_frames=shot.stored.frames,
            memory_points=len(take.world.observed),
            imagined_points=0 if take.world.imagined is None else len(take.world.imagined),
            seen_share=tally.seen_frames / new,
            trusted_share=None if model is None else tally.trusted_frames / new,
            first_trusted_share=tally.first_trusted_share,
            probe_passes=tally.windows if model and model.self_corrects else 0,
            doubted_share=tally.doubted_frames / new if model and model.self_corrects else None,
            peak_gpu_gib=peak_gpu_memory(device),
            seconds=stopwatch.seconds(),
            scores=Scorer(tally.scores).results() or None,
            msd_outputs=sorted({REPORT, *(entry.name for entry in folder.iterdir())}),
        )
        (folder / REPORT).write_text(report.model_dump_json(indent=2), "utf-8")
    return report


def _film(take: Take, writer: FootageWriter, scratch: Path, on_progress: Callable[[float], object]) -> Tally:
    tally = load_progress(scratch, take)
    shot = take.shot
    stopwatch = take.stopwatch
    if tally.windows:
        say(f"Going on from frame {take.filmed}, where an earlier run stopped.")
    judge = None if shot.truth is None else Judge(shot, shot.truth, Scorer(tally.scores))
    with tqdm(total=len(shot.cameras), initial=tally.filmed, desc="filming", unit="frame") as bar:
        steps = count(1)

        def stepped(share: float) -> None:
            """Sampling counts as half of a window's work, and its frames as the rest."""
            bar.set_postfix_str(f"{next(steps)} steps")
            on_progress((take.filmed + share * (take.window_frames.stop - take.filmed) / 2) / len(shot.cameras))

        take.on_step = stepped
        while not take.finished:
            first_new = take.filmed
            with writer.window(tally.windows):
                for footage in chain(() if tally.windows else take.opening(), take.next_window()):
                    if footage.first >= first_new:
                        tally.seen_frames += float(footage.coverage.mean((1, 2)).sum())
                        on_progress((footage.span.stop + take.window_frames.stop) / 2 / len(shot.cameras))
                    with stopwatch("scoring"):
                        truth = None if judge is None else judge.score(footage)
                    with stopwatch("writing"):
                        writer.add(footage, truth)
                    bar.update(len(footage.output))
            if take.trust is not None:
                tally.trusted_frames += take.trust.new * (take.filmed - first_new)
                tally.doubted_frames += take.trust.doubted * (take.filmed - first_new)
                tally.first_trusted_share = tally.first_trusted_share if tally.windows else take.trust.first_covered
            tally.windows = tally.windows + 1
            tally.filmed = take.filmed
            if not take.finished:
                save_progress(scratch, take, tally)
    return tally
