"""Blocks of rows on several threads. Block sizes never depend on the number of threads."""

import numbers
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from symprop.arrays import Array, blocks
from symprop.errors import SympropError

T = TypeVar("T")
R = TypeVar("R")

_COPIED_AT_ONCE = 1_000_000

_limit: int | None = None
_this_thread = threading.local()


def set_threads(count: int | None) -> None:
    """Limit the threads that symprop uses in this process. Their number changes no result.

    Parameters
    ----------
    count : int or None
        The most threads. None restores the default: SYMPROP_NUM_THREADS, or else OMP_NUM_THREADS,
        or else the number of cores.

    Examples
    --------
    >>> from symprop import set_threads
    >>> set_threads(1)
    >>> set_threads(None)
    """
    global _limit
    if count is not None and not (isinstance(count, numbers.Integral) and count > 0):
        raise SympropError(f"set_threads got {count!r}. Give a whole number from 1, or None.")
    _limit = count


def thread_count() -> int:
    """Return the most threads to use, as `set_threads` describes."""
    if _limit:
        return _limit
    # joblib and Dask set the second one in their workers, to share out the cores.
    for variable in ("SYMPROP_NUM_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(variable, "")
        if setting.isdecimal() and int(setting):
            return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threaded(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `work` of each item, in order, computed on several threads."""
    workers = min(thread_count(), len(items))
    if workers <= 1 or hasattr(_this_thread, "is_worker"):  # nested pools would pass the limit
        return [work(item) for item in items]
    # A pool of its own for each call stays safe across fork and between calling threads.
    pool = ThreadPoolExecutor(workers, "symprop", setattr, (_this_thread, "is_worker", True))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def copy_threaded(array: Array) -> Array:
    """Copy an array on several threads. Most of the time goes to fetching fresh pages."""
    if array.size < 2 * _COPIED_AT_ONCE or not array.flags.c_contiguous:
        return array.copy()
    copy = np.empty_like(array)
    target, source = copy.reshape(-1), array.reshape(-1)
    map_threaded(
        lambda rows: np.copyto(target[rows], source[rows]), blocks(copy.size, _COPIED_AT_ONCE)
    )
    return copy
