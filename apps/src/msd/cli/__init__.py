"""The `msd` command."""

from msd.cli.entry import main

__all__ = ["main"]
