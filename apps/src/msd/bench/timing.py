"""Timing a call apart from its warm-up."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

from msd.runtime import now


class Timing(NamedTuple):
    seconds: float
    warm_up: float
    """How much longer the first call took."""


def time_once(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def time_warm(work: Callable[[], object], repeats: int) -> Timing:
    first, *later = (time_once(work) for _ in range(1 + repeats))
    return Timing(seconds := statistics.median(later), max(0, first - seconds))
