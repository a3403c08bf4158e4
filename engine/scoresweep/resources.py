"""What this process may really use, and running work on that many threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CGROUP = Path("/sys/fs/cgroup")


def usable_threads() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cpu_quota()))


@cache
def _cpu_quota() -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return math.inf


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads, in order, never far ahead of the consumer.

    The pool lives for one call only, which keeps it safe under `fork` and concurrent callers.
    """
    if threads <= 1 or (isinstance(items, list | range) and len(items) <= 1):
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="scoresweep")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # An interrupt must not wait for a compile, and queued work is of no further use.
        pool.shutdown(wait=False, cancel_futures=True)


def run_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """All results of `in_threads`."""
    return list(in_threads(work, items, threads))
