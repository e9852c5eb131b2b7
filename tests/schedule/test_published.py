from xml.etree import ElementTree

import pytest
import torch
from diffusers import SkyReelsV2DiffusionForcingPipeline

from msd_schedule import (
    Calendar,
    dual_clock_calendar,
    make_calendar,
    plot_calendar,
    pool_mask,
    staircase_calendar,
    strength_calendar,
)


@pytest.mark.parametrize("shift", [1, 3])
def test_a_token_moves_for_its_strengths_share_of_the_steps(shift):
    sigma = strength_calendar(change=torch.tensor([0, 0.25, 0.5, 1]), steps=8, shift=shift).sigma
    assert (sigma.diff(dim=0) < 0).sum(0).tolist() == [0, 2, 4, 8]
    assert sigma[0, 2] == shift / (shift + 1) and torch.equal(sigma[4:, 2], sigma[4:, 3])


def test_the_guided_clock_waits_for_the_free_one():
    calendar = dual_clock_calendar(
        guided=torch.tensor([False, True]), free_start=0.8, guided_start=0.5, steps=4, shift=1
    )
    torch.testing.assert_close(calendar.sigma.T, torch.tensor([[0.8, 0.6, 0.4, 0.2, 0], [0.5, 0.5, 0.4, 0.2, 0]]))


@pytest.mark.parametrize(("lag", "block", "given"), [(0, 1, 0), (2, 1, 0), (3, 2, 0), (5, 2, 2)])
def test_the_staircase_is_skyreels_timestep_matrix(lag, block, given):
    template = torch.tensor([999, 800, 600, 400, 200])
    theirs, _, moves, _ = SkyReelsV2DiffusionForcingPipeline.generate_timestep_matrix(
        None, 6, template, 6, lag, given, block
    )
    calendar = staircase_calendar((2, 6, 3), frame_axis=1, lag=lag, steps=5, shift=1, block=block, given=given)
    ours = calendar.times(noise=1000, data=0)[:, 1, :, 2]
    assert torch.equal(ours.diff(dim=0) < 0, moves)
    torch.testing.assert_close(ours[:-1][moves], theirs[moves].float(), atol=1.01, rtol=0)


def test_a_table_in_another_time_needs_its_direction():
    table = torch.tensor([[0, 4], [5, 7], [10, 10]])
    calendar = Calendar.from_times(table, noise=0, data=10)
    torch.testing.assert_close(calendar.start, torch.tensor([1, 0.6]))
    torch.testing.assert_close(calendar.times(noise=0, data=10), table.float())
    with pytest.raises(ValueError, match=r"token \(0,\) rises in row 1"):
        Calendar.from_times(table, noise=10, data=0)


@pytest.mark.parametrize(
    "mask", [torch.tensor([0, 255], dtype=torch.uint8), torch.tensor([-1.0]), torch.tensor([torch.nan])]
)
def test_a_mask_outside_0_and_1_is_refused(mask):
    for build in (lambda: make_calendar("hold", mask), lambda: strength_calendar(change=mask, steps=2, shift=1)):
        with pytest.raises(ValueError, match="between 0 and 1"):
            build()


def test_masks_pool_for_audio_images_and_batched_causal_video():
    assert pool_mask(torch.tensor([1, 0, 1, 1]) > 0, [2]).tolist() == [0.5, 1]
    image = torch.rand(2, 6, 8)
    torch.testing.assert_close(pool_mask(image, (3, 2), reduce="any"), torch.nn.functional.max_pool2d(image, (3, 2)))
    video = torch.ones(2, 9, 4, 4)
    video[1, 5, 0, 3] = 0
    assert (pool_mask(video, (4, 2, 2), causal=True, reduce="all") == 0).nonzero().tolist() == [[1, 2, 0, 1]]
    with pytest.raises(ValueError, match="one more than a multiple of 4"):
        pool_mask(video[:, :8], (4, 2, 2), causal=True)


def test_a_plot_has_a_line_for_each_schedule_and_its_title_stays_text():
    root = ElementTree.fromstring(plot_calendar(make_calendar("sync", torch.rand(9, 9)), "<b> & σ"))
    starts = [line.get("points").split()[0] for line in root.iterfind("{*}polyline")]
    assert starts == ["44.0,51.7", "44.0,28.0"] and root.find("{*}text").text == "<b> & σ"
