"""Messages for the user, and progress bars for the stages that can be slow."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_QUIET = ContextVar("quiet", default=False)


def progress(items: Iterable[Item], stage: str, unit: str, total: int | None = None) -> Iterable[Item]:
    """The bar shows only once the stage has taken a while."""
    return tqdm(items, stage, total, unit=unit, delay=1.5)


def say(message: str) -> None:
    if not _QUIET.get():
        tqdm.write(message, sys.stderr)


@contextmanager
def quiet(enabled: bool = True) -> Iterator[None]:
    before = _QUIET.set(enabled)
    try:
        yield
    finally:
        _QUIET.reset(before)
