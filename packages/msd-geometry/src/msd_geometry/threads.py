"""Working on several views at once. On pictures of this size, that beats spreading each operation over the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from msd_geometry.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 16
"""Each holds a view's working memory."""


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], parallel: bool = True, bar: tuple[str, str] | None = None
) -> list[Result]:
    """The results in order. `bar` is the stage and the unit of a progress bar."""
    threads = torch.get_num_threads()
    workers = min(threads, len(items), MOST_THREADS) if parallel else 1
    inference = torch.is_inference_mode_enabled()
    gradients = torch.is_grad_enabled()

    def as_the_caller(item: Item) -> Result:
        # These modes belong to a thread, and a new one starts with the defaults.
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return work(item)

    # Each worker is a thread already, so torch must not start more inside it.
    pool = ThreadPoolExecutor(max(workers, 1), initializer=torch.set_num_threads, initargs=(1,))
    try:
        results = pool.map(as_the_caller, items) if workers > 1 else map(work, items)
        return list(results if bar is None else progress(results, *bar, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
