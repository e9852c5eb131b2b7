"""Memory-conditioned scene diffusion forcing: keep filming a captured scene along any camera path."""

from importlib import import_module
from typing import TYPE_CHECKING

from msd.settings import PrepareOptions, SampleOptions, ShotOptions, TrainOptions

if TYPE_CHECKING:
    from msd.api import preview, sample
    from msd.preparing import prepare
    from msd.training import train

__version__ = "0.1.0"
__all__ = ["PrepareOptions", "SampleOptions", "ShotOptions", "TrainOptions", "prepare", "preview", "sample", "train"]
_MODULES = {"prepare": "preparing", "preview": "api", "sample": "api", "train": "training"}


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `msd --help` should not wait for.
    if name in _MODULES:
        return getattr(import_module(f"msd.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'msd' has no attribute {name!r}")
