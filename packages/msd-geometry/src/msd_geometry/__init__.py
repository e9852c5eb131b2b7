"""Cameras, point memory and the footprint splat. See `captures`, `sources` and `paths` for what feeds them."""

from msd_geometry.cameras import Cameras, Size
from msd_geometry.contracts import InputError, Settings, tensor_record
from msd_geometry.memory import Memory, build_memory
from msd_geometry.splat import Warp, splat
from msd_geometry.views import Views

__all__ = [
    "Cameras",
    "InputError",
    "Memory",
    "Settings",
    "Size",
    "Views",
    "Warp",
    "build_memory",
    "splat",
    "tensor_record",
]
