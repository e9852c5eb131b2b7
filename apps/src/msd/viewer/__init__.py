"""The `view` command: see the world, steer the camera and generate, in a browser."""

from msd.viewer.server import Viewer, view

__all__ = ["Viewer", "view"]
