"""Every experiment trained alike from one base, and each claim of the method put to a paired test."""

from msd.ladder.command import climb

__all__ = ["climb"]
