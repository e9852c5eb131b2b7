from dataclasses import replace

import pytest
import torch

from msd_evidence import pixel_knownness, trust_regions, weigh_evidence
from msd_geometry import build_memory, splat
from msd_geometry.render import warp_layers
from msd_schedule import TokenLayout
from oracles import cameras, pose, ray_cast, sweep


def evidence_for(views):
    path = cameras(sweep(21)[::4])
    return weigh_evidence(
        warp_layers(build_memory(views), None, path, views.images[:1]).combined, TokenLayout("keyframe")
    )


def test_recolouring_leaves_knownness_alone():
    views = ray_cast(cameras(sweep(3)))
    evidence = evidence_for(views)
    assert evidence.knownness.min() == 0 and (evidence.knownness[0] == 1).all()
    for images in (torch.rand_like(views.images), torch.full_like(views.images, 0.5)):
        recoloured = evidence_for(replace(views, images=images))
        assert torch.equal(recoloured.knownness, evidence.knownness) and torch.equal(recoloured.trust, evidence.trust)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (pose(), 1.0),
        (pose(z=-1), 1.0),
        (pose(z=1.5), 1.5 / 4),
        (pose(x=-(3**0.5), z=1, yaw=torch.pi / 3), (1 + 0.5) / 2),
        (pose(yaw=torch.pi), 0.0),
    ],
)
def test_knownness_of_the_panels_centre_follows_its_formula(target, expected):
    warp = splat(build_memory(ray_cast(cameras([pose()]))), cameras([target]))
    assert pixel_knownness(warp)[0, 48, 64] == pytest.approx(expected, abs=0.01)


def test_there_are_128_regions_and_trust_is_their_mean_knownness():
    knownness = torch.rand(21, 30, 52)
    evidence = trust_regions(knownness)
    assert evidence.region.unique().tolist() == list(range(128))
    for region in (0, 50, 127):
        members = evidence.region == region
        torch.testing.assert_close(evidence.trust[members], knownness[members].mean().expand(int(members.sum())))
    assert torch.equal(trust_regions(knownness).region, evidence.region)


def test_regions_do_not_straddle_the_edge_of_what_is_known():
    knownness = (torch.arange(16) < torch.linspace(16, 2, 21)[:, None, None]).float().expand(21, 9, 16)
    assert torch.equal(trust_regions(knownness).trust, knownness)


def test_fewer_tokens_than_regions_each_get_their_own():
    knownness = torch.rand(2, 1, 3)
    torch.testing.assert_close(trust_regions(knownness).trust, knownness)
