import json
from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import msd
from msd_geometry import InputError, build_memory, splat
from msd_model.generators.inbetween import restore_detail, warp_keyframes
from oracles import cameras, pose, psnr, ray_cast, sweep, write_capture

each_model = pytest.mark.parametrize("model", ["tiny", "patches"], indirect=True)


@pytest.fixture
def run(model, tmp_path):
    def run(capture, out="out", path="capture", **changes):
        options = {"model": model, "observe": 3, "size": (48, 80), "steps": 3, "save_frames": True}
        return msd.sample(capture, path, tmp_path / out, msd.SampleOptions(**options | changes))

    return run


def pictures(folder):
    return np.stack([np.asarray(Image.open(file)) for file in sorted(folder.iterdir())])


def test_a_run_writes_every_output_and_its_report_matches_the_frames(run, capture, tmp_path):
    run(capture)
    out = tmp_path / "out"
    report = json.loads((out / "report.json").read_text())
    assert sorted(entry.name for entry in out.iterdir()) == report["msd_outputs"]
    assert len(report["msd_outputs"]) == 9 and (out / "frames/0000.png").exists()
    frames, warp, coverage, truth = (pictures(out / name) for name in ("frames", "warp", "coverage", "truth"))
    assert frames.shape == warp.shape == truth.shape == (14, 48, 80, 3)
    assert (frames[:3] == truth[:3]).all() and (warp[:3] == truth[:3]).all()

    seen, scores = coverage[3:] == 255, report["scores"]["memory_coverage"]["methods"]
    assert report["seen_share"] == pytest.approx(seen.mean()) and 0.3 < seen.mean() < 0.95
    for name, saved in (("output", frames), ("warp", warp)):
        assert scores[name]["seen_psnr"] == pytest.approx(
            peak_signal_noise_ratio(truth[3:][seen], saved[3:][seen]), abs=1e-3
        )
    assert scores["warp"]["seen_psnr"] > scores["frozen"]["seen_psnr"] + 5

    with av.open(out / "video.mp4") as video:
        stream = video.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 16)
        decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(stream)])
    # What halving the chroma costs depends on the picture, and is no fault of the writer.
    subsampled = (av.VideoFrame.from_ndarray(frame, "rgb24").reformat(format="yuv420p") for frame in frames)
    expected = np.stack([frame.to_ndarray(format="rgb24") for frame in subsampled])
    assert peak_signal_noise_ratio(expected, decoded) > 36


@each_model
def test_replacing_the_future_with_noise_changes_no_output_pixel(run, capture, tmp_path):
    run(capture, "clean")
    random = np.random.default_rng(0)
    for frame in range(3, 14):
        Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(capture / f"images/{frame}.png")
        Image.fromarray(random.integers(9000, size=(48, 64), dtype=np.uint16)).save(capture / f"depth/{frame}.png")
    run(capture, "noisy")
    assert (pictures(tmp_path / "clean/frames") == pictures(tmp_path / "noisy/frames")).all()
    assert (pictures(tmp_path / "clean/truth") != pictures(tmp_path / "noisy/truth")).any()


def test_the_same_seed_gives_the_same_video_and_other_settings_do_not(run, capture, tmp_path):
    variants = {"first": {}, "again": {}, "seed": {"seed": 1}, "calendar": {"calendar": "sync"}}
    for name, changes in variants.items():
        run(capture, name, **changes)
    first, again, seed, calendar = ((tmp_path / name / "video.mp4").read_bytes() for name in variants)
    assert first == again and first != seed and first != calendar


def test_patches_gives_one_video_for_each_seed(run, capture, tmp_path):
    for name, seed in enumerate((0, 0, 1)):
        run(capture, f"{name}", model="patches", seed=seed)
    first, again, other = ((tmp_path / f"{name}/video.mp4").read_bytes() for name in range(3))
    assert first == again != other


@pytest.mark.parametrize("posed", [True, False])
def test_geometry_is_reused_for_another_path_and_never_for_other_footage(grainy, tmp_path, capsys, posed):
    def preview(out, path="pan", **changes):
        options = msd.ShotOptions(observe=6, frames=9, size=(144, 192), **changes)
        msd.preview(grainy if posed else grainy / "images", path, tmp_path / out, options)
        return "reused" in capsys.readouterr().err

    assert [preview("first", "orbit"), preview("reused"), preview("fresh", fresh_geometry=True)] == [False, True, False]
    for name in ("video.mp4", "transforms.json"):
        assert (tmp_path / "reused" / name).read_bytes() == (tmp_path / "fresh" / name).read_bytes()
    changed = grainy / ("depth/2.png" if posed else "images/2.png")
    Image.fromarray(np.asarray(Image.open(changed)) | 1).save(changed)
    assert not preview("changed")


def test_the_same_frames_encode_to_the_same_file(capture, tmp_path):
    videos = set()
    for _ in range(4):
        msd.preview(capture, "capture", tmp_path / "out", msd.ShotOptions(observe=3, size=(270, 482)))
        videos.add((tmp_path / "out/video.mp4").read_bytes() + (tmp_path / "out/signals.mp4").read_bytes())
    assert len(videos) == 1


def test_the_written_cameras_film_the_same_video_as_a_path(run, capture, tmp_path):
    run(capture, "first", new_only=True)
    report = run(capture, "second", path=tmp_path / "first/transforms.json", memory_views=3)
    assert report.scores is None and not (tmp_path / "second/truth").exists()
    assert (
        np.abs(pictures(tmp_path / "first/frames") - pictures(tmp_path / "second/frames")[3:].astype(int)).mean() < 0.2
    )


def test_a_capture_far_from_its_origin_gives_the_same_warp(run, capture, tmp_path):
    world = pose(4e5, 5e6, 300, yaw=2.0)
    run(capture, "near")
    run(write_capture(tmp_path / "surveyed", sweep(14), world=world), "far")
    assert np.abs(pictures(tmp_path / "near/warp") - pictures(tmp_path / "far/warp").astype(int)).mean() < 0.1
    written = json.loads((tmp_path / "far/transforms.json").read_text())["frames"][5]["transform_matrix"]
    np.testing.assert_allclose(written, world @ sweep(14)[5] @ np.diag([1, -1, -1, 1]), atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "frames"),
    [
        ({"frames": 2, "observe": 1}, 2),
        ({"frames": 11, "observe": 5}, 11),
        ({"last_observed": 6}, 10),
        ({"size": (70, 38), "new_only": True}, 11),
    ],
)
@each_model
def test_counts_and_sizes_are_free(run, capture, tmp_path, changes, frames):
    assert run(capture, **changes).frames == frames
    assert pictures(tmp_path / "out/frames").shape == (frames, *changes.get("size", (48, 80)), 3)


def test_more_memory_views_cover_more_but_never_under_the_captures_own_path(run, capture):
    path = capture / "transforms.json"
    assert run(capture, path=path, memory_views=8).seen_share > run(capture, path=path, memory_views=3).seen_share + 0.1
    with pytest.raises(InputError, match="would hold the future"):
        run(capture, memory_views=8)


@each_model
def test_a_path_that_sees_nothing_of_the_memory_is_still_filmed(run, capture, tmp_path):
    away = write_capture(tmp_path / "away", [pose(yaw=3.1 + 0.9 * (frame % 2)) for frame in range(6)])
    report = run(capture, path=away / "transforms.json")
    assert report.seen_share == 0 and report.trusted_share < 0.2
    assert all(frame.std() > 3 for frame in pictures(tmp_path / "out/frames"))


def test_a_rerun_replaces_its_own_files_and_nothing_else(run, capture, tmp_path):
    run(capture)
    (tmp_path / "out/notes.txt").write_text("mine")
    run(capture, save_frames=False)
    assert (tmp_path / "out/notes.txt").read_text() == "mine" and not (tmp_path / "out/frames").exists()
    before = (capture / "transforms.json").read_bytes()
    with pytest.raises(InputError, match="not from an earlier run"):
        run(capture, out=capture)
    assert (capture / "transforms.json").read_bytes() == before


def test_an_interrupted_run_leaves_the_earlier_result_whole(run, capture, tmp_path, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in (tmp_path / "out").rglob("*")}

    def interrupt(*_):
        raise KeyboardInterrupt

    run(capture)
    before = contents()
    monkeypatch.setattr("msd_model.generators.small.restore_detail", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(capture, seed=1)
    assert contents() == before


def test_frames_between_true_keyframes_match_the_truth_and_the_warp_sharpens_them():
    path = cameras(sweep(5), (144, 192))
    keyframes, truth = ray_cast(path[[0, 4]].resized((36, 48))), ray_cast(path[1:4])
    warp = splat(build_memory(ray_cast(path[[0]])), truth.cameras)
    shares = torch.tensor([[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]])
    frames = warp_keyframes(keyframes, 0 * keyframes.images, shares, truth.cameras, warp)
    assert psnr(frames, truth.images) > 27
    restored = restore_detail(frames, warp, warp.coverage, zoom=4)
    assert psnr(restored, truth.images) > psnr(frames, truth.images) + 0.5
    assert torch.equal(restore_detail(frames, warp, 0 * warp.coverage, zoom=4), frames.clamp(0, 1))


def test_keyframes_that_see_a_place_otherwise_do_not_spoil_its_seen_pixels():
    truth = ray_cast(cameras([pose(x=0.1)], (144, 192)))
    keyframes, warp = ray_cast(cameras([pose(x=-1), pose(x=1)], (72, 96))), splat(build_memory(truth), truth.cameras)
    dark = replace(keyframes, images=keyframes.images / 2)
    frames = warp_keyframes(dark, 0 * dark.images, torch.tensor([[0.5, 0.5]]), truth.cameras, warp)
    assert psnr(frames, truth.images) > 30


def test_the_default_model_on_the_kitchen(kitchen, tmp_path):
    report = msd.sample(kitchen, "capture", tmp_path, msd.SampleOptions(save_frames=True))
    frames, coverage = pictures(tmp_path / "frames"), pictures(tmp_path / "coverage")
    assert frames.shape == (81, 480, 832, 3)
    for comparison in report.scores.values():
        output, warp = comparison.methods["output"], comparison.methods["warp"]
        assert output.seen_psnr >= warp.seen_psnr - 0.3
        assert output.seen_sharpness >= 0.8 * warp.seen_sharpness
    scores = report.scores["memory_coverage"].methods
    assert scores["output"].unseen_energy > 3 * scores["filled_warp"].unseen_energy
    for frame, covered in zip(frames, coverage, strict=True):
        holes = frame[covered == 0].astype(int)
        assert len(holes) < 1000 or (np.abs(holes - 128).max(1) <= 3).mean() < 0.05
