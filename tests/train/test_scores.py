import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from msd_geometry.scores import Scorer, baselines


def score(frames, truth, seen):
    scorer = Scorer()
    for index in range(len(truth)):
        scorer.add({"it": frames[index, None]}, truth[index, None], {"mask": seen[index, None]})
    return scorer.results()["mask"].methods["it"]


@pytest.fixture
def truth():
    return torch.rand(2, 3, 32, 48)


@pytest.fixture
def left_half():
    return (torch.arange(48) < 24).expand(2, 32, 48)


def test_psnr_and_ssim_equal_scikit_image(truth):
    frames = (truth + 0.1 * torch.randn_like(truth)).clamp(0, 1)
    seen = torch.zeros(2, 32, 48, dtype=torch.bool)
    seen[:, 5:-5, 5:-5] = True
    scores = score(frames, truth, seen)
    inner = (each[..., 5:-5, 5:-5].numpy() for each in (truth, frames))
    assert scores.seen_psnr == pytest.approx(peak_signal_noise_ratio(*inner, data_range=1), abs=1e-3)
    planes = (each.flatten(0, 1).numpy() for each in (truth, frames))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    assert scores.seen_ssim == pytest.approx(structural_similarity(*planes, **options), abs=1e-4)


def test_sharpness_and_energy_measure_their_own_regions(truth, left_half):
    scores = score(torch.where(left_half[:, None], 0.5 * truth, 0.25 * truth), truth, left_half)
    assert (scores.seen_sharpness, scores.unseen_energy) == pytest.approx((0.5, 0.25))


def test_a_gray_hole_has_no_energy_even_with_a_busy_rim(truth, left_half):
    frames = torch.where(torch.arange(48) < 26, truth, 0.5)
    assert score(frames, truth, left_half).unseen_energy == 0


def test_hole_error_sees_a_shift_of_colour_but_not_fine_texture(truth, left_half):
    stripes = 0.3 * (-1) ** torch.arange(48)
    assert score(truth + 0.1 + stripes, truth, left_half).hole_error == pytest.approx(0.1, abs=1e-5)


def test_an_empty_region_has_no_score(truth):
    everything = torch.ones(2, 32, 48, dtype=torch.bool)
    assert score(truth, truth, everything).unseen_energy is None
    assert score(truth, truth, ~everything).seen_psnr is None


def test_the_filled_warp_keeps_what_is_seen_and_extends_it(left_half):
    warp = torch.where(left_half[:, None], 0.9, 0.5).expand(2, 3, 32, 48)
    torch.testing.assert_close(baselines(warp, left_half.float(), warp[0])["filled_warp"], torch.full_like(warp, 0.9))
