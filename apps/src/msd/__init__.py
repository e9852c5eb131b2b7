"""Memory-conditioned scene diffusion forcing: keep filming a captured scene along any camera path."""

from importlib import import_module
from typing import TYPE_CHECKING

from msd.settings import SampleOptions, ShotOptions

if TYPE_CHECKING:
    from msd.api import preview, sample

__version__ = "0.1.0"
__all__ = ["SampleOptions", "ShotOptions", "preview", "sample"]


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `msd --help` should not wait for.
    if name in __all__:
        return getattr(import_module("msd.api"), name)
    raise AttributeError(f"module 'msd' has no attribute {name!r}")
