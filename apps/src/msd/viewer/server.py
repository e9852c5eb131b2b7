"""The viewer's server, which only this machine's own pages can reach."""

import re
import threading
from functools import partial
from pathlib import Path
from unittest.mock import patch

import viser
import websockets.asyncio.server

from msd.runtime import say
from msd.settings import SampleOptions
from msd.viewer.panel import Panel
from msd.viewer.studio import Studio
from msd_geometry import InputError

HOST = "127.0.0.1"
_LOCAL_PAGES = re.compile(r"https?://(127\.0\.0\.1|localhost)(:\d+)?")


class _LocalServer(viser.ViserServer):
    def __init__(self, port: int) -> None:
        # viser has no setting for this, and any site open in the browser could otherwise read the scene.
        guarded = partial(websockets.asyncio.server.serve, origins=[_LOCAL_PAGES])
        with patch("websockets.asyncio.server.serve", guarded):
            super().__init__(HOST, port, "msd", verbose=False)
        self.gui.configure_theme(control_width="large", show_share_button=False, show_logo=False)
        self.gui.main_panel.dock_right()

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any client that asks."""


class Viewer:
    def __init__(self, source: str | Path, out: str | Path, options: SampleOptions, port: int) -> None:
        if Path(out).exists() and not Path(out).is_dir():
            raise InputError(f"--out {out}: it is a file, and must be a folder")
        self.studio = Studio(Path(source), Path(out), options)
        self.server = _LocalServer(port)
        self._panel = Panel(self.server, self.studio)
        self.url = f"http://{HOST}:{self.server.get_port()}"

    def close(self) -> None:
        self._panel.cancelled.set()
        self.studio.keep_keys()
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
