"""The viewer's server, which only this machine's own pages can reach."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import viser
import websockets.asyncio.server

from msd.settings import SampleOptions
from msd.viewer.editor import Editor
from msd.viewer.panel import Panel
from msd_geometry import InputError
from msd_geometry.progress import say

HOST = "127.0.0.1"
_LOCAL_PAGES = re.compile(r"https?://(127\.0\.0\.1|localhost)(:\d+)?")


@contextmanager
def _only_local_origins() -> Iterator[None]:
    module: Any = websockets.asyncio.server
    unguarded = module.serve
    module.serve = partial(unguarded, origins=[_LOCAL_PAGES])
    try:
        yield
    finally:
        module.serve = unguarded


class _LocalServer(viser.ViserServer):
    def __init__(self, port: int) -> None:
        # viser has no setting for this, and any site open in the browser could otherwise read the scene.
        with _only_local_origins():
            super().__init__(HOST, port, "msd", verbose=False)
        self.gui.configure_theme(control_width="large", show_share_button=False, show_logo=False)
        self.gui.main_panel.dock_right()

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any client that asks."""


class Viewer:
    def __init__(self, source: str | Path, out: str | Path, options: SampleOptions, port: int) -> None:
        if Path(out).exists() and not Path(out).is_dir():
            raise InputError(f"--out {out}: it is a file, and must be a folder")
        self.editor = Editor(Path(source), Path(out), options)
        self.server = _LocalServer(port)
        self._panel = Panel(self.server, self.editor)
        self.url = f"http://{HOST}:{self.server.get_port()}"

    def close(self) -> None:
        self._panel.cancelled.set()
        self.editor.keep_keys()
        self.server.stop()


def view(source: str | Path, out: str | Path = "out", options: SampleOptions | None = None, port: int = 8080) -> None:
    """Serve until interrupted."""
    viewer = Viewer(source, out, options or SampleOptions(), port)
    say(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.")
    try:
        threading.Event().wait()
    except KeyboardInterrupt:
        pass
    finally:
        viewer.close()
