import pytest
import torch

from msd.bench import contestants, workload
from msd.bench.race import race
from msd.settings import BenchOptions
from msd_geometry.captures import open_capture
from msd_schedule import make_calendar

CPU = torch.device("cpu")


@pytest.fixture
def work(capture, wan, monkeypatch):
    monkeypatch.setitem(workload.SIZES, 1, (64, 96))
    return workload.make_workload(open_capture(capture), BenchOptions(base=str(wan)), CPU)


def test_the_paths_are_mostly_seen_and_mostly_unseen(work):
    seen, unseen = (clip.seen_share for clip in work.clips.values())
    assert seen > 0.7 and unseen < 0.45


@torch.no_grad()
def test_the_exact_contestants_do_the_same_work(work):
    clip, text, results = work.clips["mostly seen"], torch.randn(1, 512, 32), []
    sigma = make_calendar("sync", clip.evidence.knownness, clip.evidence.trust).sigma[None, 5]
    for name in ("diffusers", "msd, exact"):
        contestant = contestants.CONTESTANTS[name](work.networks(), CPU, 0.125, False)
        anchor = contestant.encode(clip.warp / 255)
        velocity = contestant.velocity(workload.on_device(clip.controls, anchor), text)(anchor, sigma)
        results.append((anchor, velocity, contestant.decode(anchor)))
    assert all((ours - theirs).norm() < 0.02 * theirs.norm() for theirs, ours in zip(*results, strict=True))


@pytest.mark.parametrize("name", ["diffusers", "msd, fast"])
def test_a_race_gives_every_figure(work, name):
    figures = race(name, work, BenchOptions(steps=2, repeats=1), CPU)
    assert figures["clip, s"] == pytest.approx(
        (figures["clip, mostly seen, s"] + figures["clip, mostly unseen, s"]) / 2
    )
    assert {"forward, continuous, s", "training step, s", "decode, s", "peak memory, sampling, GiB"} <= set(figures)
