"""Progress bars for the stages that can be slow. They show only once a stage has taken a while."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], stage: str, unit: str, total: int | None = None) -> Iterable[Item]:
    return tqdm(items, stage, total, unit=unit, delay=1.5)
