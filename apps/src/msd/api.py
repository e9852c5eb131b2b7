"""The main job: a capture and a camera path in, a folder with a video out."""

from pathlib import Path

from tqdm import tqdm

from msd.filming import Imagined, film, imagine
from msd.judging import Judge
from msd.outputs import REPORT, FootageWriter, check_destination, frame_name, staged_folder
from msd.report import Report
from msd.runtime import Stopwatch, choose_device, describe_device, open_model, say
from msd.settings import SampleOptions, ShotOptions
from msd.shot import plan_shot
from msd_geometry import build_memory
from msd_geometry.captures import Capture, cameras_to_json, open_capture
from msd_schedule import CalendarSettings


def sample(
    capture: str | Path | Capture, path: str | Path, out: str | Path, options: SampleOptions | None = None
) -> Report:
    """Keep filming `capture` along `path`, a preset, a camera file or "capture", and write the result into `out`."""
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
    stopwatch, device = Stopwatch(), choose_device(options.device)
    check_destination(out, options.save_frames)
    with stopwatch("loading"):
        capture = open_capture(source) if isinstance(source, str | Path) else source
        model = None if sampling is None else open_model(sampling, device)
    for note in capture.notes:
        say(note)
    shot = plan_shot(capture, path, options, device, stopwatch)
    with stopwatch("scoring"):
        judge = None if shot.true_frames is None else Judge(shot, shot.true_frames)
    observed, size = len(shot.opening), shot.cameras.size
    written = shot.capture_cameras[observed if options.new_only else 0 :]
    settings = options.model_dump(mode="json") | {"size": list(size), "observe": observed}
    if model is not None:
        settings["calendar"] = model.sampler.calendar
    say(f"Model: {model.describe() if model else 'none'}. Device: {describe_device(device)}.")
    say(f"{observed} observed and {len(shot.cameras) - observed} new frames at {size[0]}x{size[1]}.")

    with staged_folder(out, options.save_frames) as folder:
        with stopwatch("memory"):
            memory = build_memory(shot.views)
        imagined = None if model is None else imagine(shot, memory, model.weights, model.sampler, stopwatch)
        covered_frames = 0.0
        with (
            FootageWriter(folder, len(written), options.fps, options.save_frames) as writer,
            tqdm(total=len(written), desc="filming", unit="frame") as bar,
        ):
            for footage in film(shot, memory, imagined, stopwatch):
                if footage.first >= observed:
                    covered_frames += float(footage.coverage.mean((1, 2)).sum())
                elif options.new_only:
                    continue
                with stopwatch("scoring"):
                    truth = None if judge is None else judge.score(footage)
                with stopwatch("writing"):
                    writer.add(footage, truth)
                bar.update(len(footage.output))
            writer.write_strip()
        names = [f"frames/{frame_name(index)}" for index in range(len(written))]
        (folder / "transforms.json").write_text(cameras_to_json(written, names), "utf-8")
        report = Report(
            capture=capture.name,
            path=str(path),
            geometry=shot.geometry,
            device=describe_device(device),
            settings=settings,
            frames=len(written),
            memory_frames=shot.remembered,
            memory_points=len(memory),
            seen_share=covered_frames / (len(shot.cameras) - observed),
            trusted_share=None if imagined is None else _trusted_share(imagined, observed),
            first_trusted_share=None if imagined is None else _first_trusted_share(imagined, observed),
            seconds=stopwatch.seconds(),
            scores=None if judge is None else judge.scorer.results(),
            msd_outputs=sorted([REPORT, *(entry.name for entry in folder.iterdir())]),
        )
        (folder / REPORT).write_text(report.model_dump_json(indent=2), "utf-8")
    return report


def _trusted_share(imagined: Imagined, observed: int) -> float:
    new = imagined.evidence.trust[(observed - 1) // imagined.stride + 1 :]
    return float((new >= CalendarSettings.trust_threshold).float().mean())


def _first_trusted_share(imagined: Imagined, observed: int) -> float | None:
    latent = (observed - 1) // imagined.stride + 1
    trust = imagined.evidence.trust[latent][imagined.token_coverage[latent] == 1]
    return float((trust >= CalendarSettings.trust_threshold).float().mean()) if len(trust) else None
