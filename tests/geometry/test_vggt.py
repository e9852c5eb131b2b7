"""The adapter, against a stand-in that returns the ray-cast room in VGGT's output format under a random similarity."""

import sys

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import msd
from msd_geometry import Cameras, InputError, build_memory, splat
from msd_geometry.captures import open_capture
from msd_geometry.sources import choose_source, reconstruct
from oracles import cameras, pose, psnr, room, walk, write_capture

SIZE = (96, 160)
NETWORK = """
class VGGT:
    @classmethod
    def from_pretrained(cls, name):
        if name != "facebook/VGGT-1B":
            raise OSError("403 Forbidden")
        return cls()
    def to(self, device): return self
    def eval(self): return self
    def __call__(self, images): return type(self).answer(images)
"""
DECODER = """
import torch
from scipy.spatial.transform import Rotation
def pose_encoding_to_extri_intri(encoding, size):
    rotations = torch.tensor(Rotation.from_quat(encoding[0, :, 3:7]).as_matrix()).float()
    matrices = torch.eye(3).repeat(1, len(rotations), 1, 1)
    for axis, side, angle in ((0, size[1], encoding[..., 8]), (1, size[0], encoding[..., 7])):
        matrices[..., axis, axis], matrices[..., axis, 2] = side / 2 / (angle / 2).tan(), side / 2
    return torch.cat([rotations[None], encoding[..., :3, None]], -1), matrices
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name, code in (("models/vggt.py", NETWORK), ("utils/pose_enc.py", DECODER)):
        (tmp_path / "site/vggt" / name).parent.mkdir(parents=True)
        (tmp_path / "site/vggt" / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "site")
    from vggt.models.vggt import VGGT

    def install(poses, seed=0, spoil=None):
        random, world = np.random.default_rng(seed), np.eye(4)
        scale, world[:3, :3], world[:3, 3] = (
            10 ** random.uniform(-1, 1),
            Rotation.random(rng=random).as_matrix(),
            random.normal(size=3),
        )

        def answer(images):
            size = images.shape[-2:]
            assert images.shape == (1, len(poses), 3, 308, 518) and images.min() >= 0 and images.max() <= 1
            true = cameras(poses, SIZE).resized(size)
            # Whole-number pixel centres with the principal point at size / 2.
            depth = (
                scale
                * room(
                    Cameras(true.world_from_camera, true.intrinsics + torch.tensor([0, 0, 0.5, 0.5]), tuple(size))
                ).depth
            )
            moved = world @ np.stack(poses)
            moved[:, :3, 3] *= scale
            inverse, angles = np.linalg.inv(moved), 2 * np.arctan(np.array(SIZE) / 2 / (0.9 * SIZE[1]))
            encoding = np.c_[
                inverse[:, :3, 3], Rotation.from_matrix(inverse[:, :3, :3]).as_quat(), [angles] * len(poses)
            ]
            confidence = 1 + 10.0 ** random.uniform(-2, 1) * torch.randn_like(depth).exp()
            output = {
                "pose_enc": torch.tensor(encoding).float()[None],
                "depth": depth[None, ..., None],
                "depth_conf": confidence[None],
            }
            if spoil:
                output[spoil][0, 0, -1] = torch.nan
            return output

        VGGT.answer = answer
        return write_capture(tmp_path / f"capture {seed}", poses, SIZE, scene=room)

    yield install
    for name in [name for name in sys.modules if name.split(".")[0] == "vggt"]:
        del sys.modules[name]


def solve(path, geometry="auto"):
    capture = open_capture(path)
    frames = range(len(capture))
    return reconstruct(capture, choose_source(geometry, capture, frames, torch.device("cpu")), frames, [], SIZE)


@pytest.mark.parametrize(
    "poses",
    [walk(4), [pose(z=0.3 * step) for step in range(4)], [pose(yaw=0.1 * step) for step in range(3)], [pose()]],
    ids=["curve", "line", "pan", "single"],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_the_prediction_lands_in_the_given_cameras_world(install, poses, seed):
    views, truth = solve(install(poses, seed)).views, room(cameras(poses, SIZE))
    torch.testing.assert_close(views.cameras.world_from_camera, truth.cameras.world_from_camera, atol=2e-3, rtol=0)
    assert (views.depth / truth.depth - 1).abs().median() < 3e-3
    target = room(cameras([pose(x=0.2, z=0.1, yaw=0.05)], SIZE))
    warp = splat(build_memory(views), target.cameras)
    assert psnr(warp.colour, target.images, warp.coverage > 0) > 24


def test_it_is_the_default_finds_missing_poses_and_is_trusted(install, tiny_checkpoint, tmp_path, capsys):
    options = msd.SampleOptions(model=str(tiny_checkpoint), steps=1, frames=13, size=SIZE)
    report = msd.sample(install(walk(4)) / "images", "orbit", tmp_path / "out", options)
    assert "poses from VGGT, depth from VGGT" in capsys.readouterr().err and report.first_trusted_share >= 0.8


@pytest.mark.parametrize("spoil", ["pose_enc", "depth", "depth_conf"])
def test_output_that_is_not_finite_is_refused(install, spoil):
    with pytest.raises(InputError, match="not finite"):
        solve(install(walk(2), spoil=spoil))


def test_missing_weights_give_one_message(install, monkeypatch):
    monkeypatch.setenv("MSD_VGGT_WEIGHTS", "absent")
    with pytest.raises(InputError, match=r"weights absent cannot be loaded.*--geometry stereo"):
        solve(install(walk(2)))


def test_asking_for_it_where_it_is_not_installed_says_how_to_install_it(capture):
    with pytest.raises(InputError, match="pip install --no-deps"):
        solve(capture, "vggt")
