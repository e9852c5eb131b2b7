import json
import re
import shutil
import socket

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import msd
from msd.outputs.pictures import to_picture
from msd.viewer import Viewer
from msd.viewer.editor import Editor
from msd_geometry import InputError
from oracles import pose

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture
def options(tiny_checkpoint):
    return msd.SampleOptions(model=str(tiny_checkpoint), observe=3, frames=23, size=(96, 128), steps=2, memory_views=3)


@pytest.fixture
def editor(capture, options, tmp_path):
    return Editor(capture, tmp_path / "out", options)


@pytest.fixture
def viewer(capture, options, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    yield (viewer := Viewer(capture, tmp_path / "out", options, port))
    viewer.close()


@pytest.mark.parametrize("edited", [False, True])
def test_the_scrubber_shows_the_warp_that_sample_renders_from_the_saved_path(
    editor, capture, options, tmp_path, edited
):
    if edited:
        editor.add_key(7, torch.from_numpy(pose(x=-0.3, y=-0.2, yaw=-0.4)))
        torch.testing.assert_close(
            editor.shot.capture_cameras.world_from_camera[9],
            torch.from_numpy(pose(x=-0.3, y=-0.2, yaw=-0.4)),
            atol=1e-3,
            rtol=0,
        )
    suffix, content = editor.path_file()
    (path := tmp_path / f"path{suffix}").write_bytes(content)
    msd.sample(capture, path, tmp_path / "sampled", options.model_copy(update={"save_frames": True}))
    for frame in (7, 20):
        rendered = np.asarray(Image.open(tmp_path / f"sampled/warp/{frame + 2:04d}.png")).astype(int)
        assert np.abs(to_picture(editor.preview(frame).warp.colour[0]) - rendered).mean() < 0.01


def test_a_failed_edit_or_load_keeps_the_path_and_replaced_keyframes_are_saved(editor):
    editor.add_key(3)
    before = editor.path_file()
    for fail in (
        lambda: editor.change_key(3, editor.keys[1]),
        lambda: editor.load_path("mine.toml", b"keys = ["),
        lambda: editor.follow(editor.route, frames=2),
    ):
        with pytest.raises(InputError):
            fail()
    assert editor.path_file() == before and [file.read_bytes() for file in editor.out.iterdir()] == [before[1]]


def test_only_this_machines_pages_can_connect(viewer):
    port = viewer.server.get_port()
    assert {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port} == {"127.0.0.1"}
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{port}", origin="https://localhost.example.com", proxy=None)
    assert viewer.server.request_share_url() is None


@pytest.mark.skipif(not BROWSER, reason="needs chromium")
def test_in_a_browser_a_path_is_edited_saved_loaded_cancelled_and_generated(viewer, tmp_path):
    editor = viewer.editor
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET.split())
        page = browser.new_page(viewport={"width": 700, "height": 1500})
        page.goto(viewer.url)

        def click(name):
            page.get_by_role("button", name=name, exact=True).dispatch_event("click")

        def upload(name, content):
            page.locator("input[type=file]").set_input_files(
                {"name": name, "mimeType": "text/plain", "buffer": content}
            )

        click("Add at this frame")
        page.get_by_label("yaw", exact=True).fill("-40")
        expect(page.get_by_label("Selected").first).to_have_value("1")
        page.get_by_label("At frame", exact=True).fill("3")
        expect(page.get_by_label("Selected").first).to_have_value("3")
        with page.expect_download() as download:
            click("Save path")
        saved = download.value.path().read_bytes()
        assert b"{ frame = 3," in saved and b"yaw = -40.0" in saved

        # The view steps straight back, which leaves the handles in the middle of the canvas.
        click("Add my view at this frame")
        expect(page.get_by_label("forward", exact=True)).to_have_value(re.compile(r"-[01]\.[1-9]"))
        height = editor.keys[0].up
        canvas, shown = page.locator("canvas").first.bounding_box(), page.get_by_label("up", exact=True).input_value()
        x, y = canvas["x"] + canvas["width"] / 2, canvas["y"] + canvas["height"] / 2 + 200
        page.wait_for_timeout(2000)
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x, y + 200, steps=2)
        page.mouse.up()
        expect(page.get_by_label("up", exact=True)).not_to_have_value(shown)
        assert editor.keys[0].up < height - 0.05

        click("Delete keyframe")
        expect(page.get_by_label("yaw", exact=True)).to_be_hidden()
        upload("<img src=x>.toml", b"keys = 3")
        expect(page.get_by_role("status").filter(has_text="<img src=x>.toml: keys")).to_be_visible()
        assert [key.frame for key in editor.keys] == [5, 10, 15, 20]
        upload("path.toml", saved)
        expect(page.get_by_text("<img src=x>.toml: keys")).to_be_hidden()

        usual, editor.options = editor.options, editor.options.model_copy(update={"steps": 1000})
        click("Generate")
        click("Cancel")
        expect(page.get_by_text("Cancelled.")).to_be_visible()
        editor.options, editor._model = usual, None
        click("Generate")
        page.wait_for_function("document.querySelector('video')?.currentTime > 0", timeout=60_000)
        page.wait_for_timeout(300)
        browser.close()
    cameras = json.loads((tmp_path / "out/take-1/transforms.json").read_text())["frames"]
    assert len(cameras) == 23 and editor.keys[0].yaw == -40 and editor.shot.world.imagined is not None
    assert viewer.server.scene.get_handle_by_name("/points/imagined") is not None
