"""Cameras, point memory and the footprint splat. See `captures`, `sources` and `paths` for what feeds them."""

from msd_geometry.cameras import Cameras, Size
from msd_geometry.contracts import InputError, Settings, tensor_record
from msd_geometry.memory import Memory, build_memory
from msd_geometry.splat import Warp, overlay, splat
from msd_geometry.views import Views
from msd_geometry.world import World
from msd_geometry.write_back import write_back

__all__ = [
    "Cameras",
    "InputError",
    "Memory",
    "Settings",
    "Size",
    "Views",
    "Warp",
    "World",
    "build_memory",
    "overlay",
    "splat",
    "tensor_record",
    "write_back",
]
