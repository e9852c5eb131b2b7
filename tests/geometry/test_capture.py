import json

import numpy as np
import pytest
import torch
from PIL import Image

from msd_geometry import InputError, NerfstudioCapture
from msd_geometry.images import fit_images
from msd_geometry.transforms_json import cameras_to_json, read_camera_path
from oracles import cameras, edit_json, pose, psnr, ray_cast, sweep


def read(folder):
    return NerfstudioCapture(folder).views(range(14), (48, 64))


def test_a_capture_reads_back_in_opencv_axes_and_metres(capture):
    views, truth = read(capture), ray_cast(cameras(sweep(14), (48, 64)))
    torch.testing.assert_close(views.cameras.world_from_camera, truth.cameras.world_from_camera)
    torch.testing.assert_close(views.cameras.intrinsics, truth.cameras.intrinsics)
    torch.testing.assert_close(views.depth, truth.depth.clamp(max=60), atol=6e-4, rtol=0)
    assert psnr(views.images, truth.images) > 55


def shuffle(content):
    content["frames"].reverse()


def use_backslashes(content):
    for frame in content["frames"]:
        frame["file_path"] = ".\\" + frame["file_path"].replace("/", "\\")


def move_lens_into_frames(content):
    lens = {key: content.pop(key) for key in ("w", "h", "fl_x", "fl_y", "cx", "cy")}
    content["frames"] = [frame | lens for frame in content["frames"]]


def state_a_larger_size(content):
    content.update({key: 4.0 * content[key] for key in ("w", "h", "fl_x", "fl_y", "cx", "cy")})


def drop_last_rows(content):
    for frame in content["frames"]:
        frame["transform_matrix"].pop()


@pytest.mark.parametrize(
    "change", [shuffle, use_backslashes, move_lens_into_frames, state_a_larger_size, drop_last_rows]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_ways_of_saving_give_the_same_capture(capture, change, encoding):
    expected, path = read(capture), capture / "transforms.json"
    edit_json(path, change)
    path.write_text(path.read_text(), encoding)
    views = read(capture)
    assert torch.equal(views.images, expected.images)
    torch.testing.assert_close(views.cameras.intrinsics, expected.cameras.intrinsics)
    torch.testing.assert_close(views.cameras.world_from_camera, expected.cameras.world_from_camera)


def test_lens_distortion_is_removed(capture):
    rows, columns = np.mgrid[:48, :64] + 0.5
    Image.fromarray(np.stack([columns * 3.9, rows * 5, 0 * rows], -1).round().astype(np.uint8)).save(
        capture / "images/0.png"
    )
    edit_json(capture / "transforms.json", lambda content: content.update(k1=-0.3, p1=0.05))
    image = NerfstudioCapture(capture).images([0], (48, 64))[0] * 255
    # Pixel (60.5, 40.5) is x = 0.4948, y = 0.2865, r² = 0.3269, which OpenCV's model bends to (0.4604, 0.2829).
    assert image[0, 40, 60] / 3.9 == pytest.approx(32 + 57.6 * 0.4604, abs=0.2)
    assert image[1, 40, 60] / 5 == pytest.approx(24 + 57.6 * 0.2829, abs=0.2)


@pytest.mark.parametrize("size", [(60, 104), (104, 60), (150, 150)])
def test_intrinsics_follow_a_resize_and_crop(size):
    source = cameras([pose(z=2.5, y=0.2)])
    assert psnr(fit_images(ray_cast(source).images, size), ray_cast(source.fitted(size)).images) > 45


def test_written_cameras_read_back(tmp_path):
    written = cameras(sweep(3)) + cameras([pose(y=1)], focal=50.0)
    (tmp_path / "path.json").write_text(cameras_to_json(written, list("abcd")))
    path = read_camera_path(tmp_path / "path.json", cameras([pose()]))
    torch.testing.assert_close(path.world_from_camera, written.world_from_camera)
    torch.testing.assert_close(path.intrinsics, written.intrinsics)


def test_frames_that_are_not_a_numbered_series_keep_their_listed_order(tmp_path):
    (tmp_path / "path.json").write_text(cameras_to_json(cameras(sweep(3)), ["start.png", "middle.png", "end.png"]))
    assert read_camera_path(tmp_path / "path.json", cameras([pose()])).centres[:, 0].tolist() == [0, 0.03, 0.06]


@pytest.mark.parametrize("lens", [{"fl_y": 50}, {"camera_angle_x": 0.7}])
def test_a_path_with_half_a_lens_is_refused(tmp_path, lens):
    frames = [{"transform_matrix": np.eye(4).tolist()}]
    (tmp_path / "path.json").write_text(json.dumps(lens | {"w": 64, "h": 48, "frames": frames}))
    with pytest.raises(InputError, match="fl_x"):
        read_camera_path(tmp_path / "path.json", cameras([pose()]))


def test_a_path_of_bare_poses_takes_the_captures_lens(tmp_path):
    (tmp_path / "path.json").write_text(json.dumps({"frames": [{"transform_matrix": np.eye(4).tolist()}]}))
    assert read_camera_path(tmp_path / "path.json", cameras([pose()], focal=77.0)).intrinsics.tolist() == [
        [77, 77, 64, 48]
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.pop("fl_x"), "no focal length"),
        (lambda content: content.update(fl_x=0.9), "cannot be pixels"),
        (lambda content: content.update(frames=[]), "frames"),
        (lambda content: content.update(w=48, h=64), "not the shape"),
        (lambda content: content.update(cx=float("nan")), "cx.*finite"),
        (lambda content: content.update(camera_model="OPENCV_FISHEYE"), "not supported"),
        (lambda content: content["frames"][3].pop("depth_file_path"), "frame 3 has no depth_file_path"),
        (
            lambda content: content["frames"][3].update(transform_matrix=np.diag([2.0, 2, 2, 1]).tolist()),
            "3.png.*rotation",
        ),
        (lambda content: content["frames"][3].update(transform_matrix=np.diag([-1.0, 1, 1, 1]).tolist()), "rotation"),
        (lambda content: content["frames"][3].update(transform_matrix=pose(x=1).T.tolist()), "rotation"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(capture, change, message):
    edit_json(capture / "transforms.json", change)
    with pytest.raises(InputError, match=f"transforms.json.*{message}"):
        read(capture)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("transforms.json", lambda path: path.write_text("{"), "cannot be read"),
        ("images/2.png", lambda path: path.unlink(), "No such file"),
        ("images/2.png", lambda path: path.write_bytes(path.read_bytes()[:300]), "truncated"),
        ("images/2.png", lambda path: Image.new("RGB", (48, 64)).save(path), "not the shape"),
        ("depth/2.png", lambda path: Image.new("L", (64, 48)).save(path), "16-bit"),
    ],
)
def test_a_bad_file_is_named(capture, name, damage, message):
    damage(capture / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(capture)
