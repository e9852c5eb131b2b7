"""Memory-conditioned scene diffusion forcing: keep filming a captured scene along any camera path."""

from importlib import import_module
from typing import TYPE_CHECKING

from msd.settings import ExportOptions, PrepareOptions, SampleOptions, ShotOptions, TrainOptions

if TYPE_CHECKING:
    from msd.api import preview, sample
    from msd.outputs.export import export
    from msd.training.prepare import prepare
    from msd.training.trainer import train
    from msd.viewer import view
    from msd_geometry.captures import open_capture

__version__ = "0.1.0"
__all__ = [
    "ExportOptions",
    "PrepareOptions",
    "SampleOptions",
    "ShotOptions",
    "TrainOptions",
    "export",
    "open_capture",
    "prepare",
    "preview",
    "sample",
    "train",
    "view",
]
_MODULES = {
    "export": "msd.outputs.export",
    "open_capture": "msd_geometry.captures",
    "prepare": "msd.training.prepare",
    "preview": "msd.api",
    "sample": "msd.api",
    "train": "msd.training.trainer",
    "view": "msd.viewer",
}


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `msd --help` should not wait for.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'msd' has no attribute {name!r}")
