import pytest
import torch

from msd_schedule import TokenLayout


def test_wans_latent_5_covers_one_observed_frame_and_three_future_ones():
    observed = (torch.arange(81) < 18).float()[:, None, None].expand(81, 480, 832)
    pooled = TokenLayout("causal").pool_to_tokens(observed)
    assert pooled.shape == (21, 30, 52)
    assert pooled[:, 0, 0].tolist() == [1] * 5 + [0.25] + [0] * 15


def test_a_keyframe_layout_reads_every_fourth_frame():
    layout = TokenLayout("keyframe")
    assert layout.encoded_frames(13) == [0, 4, 8, 12]
    mask = torch.zeros(4, 16, 32)
    mask[2, :8, :8] = 1
    assert layout.pool_to_tokens(mask)[2].tolist() == [[0.25, 0]]
    assert layout.pool_to_cells(mask)[2].tolist() == [[1, 0, 0, 0], [0, 0, 0, 0]]


def test_a_ragged_video_is_padded_or_refused_but_never_cut():
    layout = TokenLayout("causal")
    assert [layout.padded_length(frames) for frames in (1, 2, 5, 18, 81)] == [1, 5, 5, 21, 81]
    with pytest.raises(ValueError, match="pad to 21"):
        layout.pool_to_tokens(torch.zeros(18, 16, 16))
    with pytest.raises(ValueError, match="does not divide"):
        layout.pool_to_tokens(torch.zeros(5, 20, 16))
