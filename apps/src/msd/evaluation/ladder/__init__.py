"""Every experiment trained alike from one base, and each claim of the method put to a paired test."""

from msd.evaluation.ladder.command import run_ladder

__all__ = ["run_ladder"]
