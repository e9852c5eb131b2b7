import torch

from msd_geometry.images import blur_images
from msd_geometry.world.exemplars import Exemplars
from oracles import cameras, pose, psnr, room


def test_a_blurred_picture_gets_its_scenes_detail_back_only_where_it_is_free():
    observed = room(cameras([pose(), pose(yaw=2)], (128, 192))).images
    rough, free = blur_images(observed[:1], 3), (torch.arange(192) >= 96).float().expand(1, 1, 128, -1)
    painted = Exemplars(observed, rough.shape[2:]).repaint(rough, free)
    assert torch.equal(painted[..., :96], rough[..., :96])
    assert psnr(painted[..., 96:], observed[:1, ..., 96:]) > psnr(rough[..., 96:], observed[:1, ..., 96:]) + 15
