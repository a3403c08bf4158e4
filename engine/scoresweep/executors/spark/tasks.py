"""Running our functions as Spark tasks, and bringing back their results and their errors.

Executors import this module first, so it must not import polars.
"""

import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel, TaskContext, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, functions

from scoresweep import __version__
from scoresweep.errors import InputError

Batches = Iterator[pa.RecordBatch]
Work = Callable[[Batches], Batches]

RECORDS = "part int, payload binary"
_MOST_BYTES_AT_ONCE = 128_000_000  # well below the 1 GB that Spark's driver has by default
_RAISED = re.compile(r"^scoresweep\.errors\.InputError: (.*)", re.MULTILINE)
_NOT_INSTALLED = re.compile(r"No module named '(scoresweep|polars|numba|scipy|pyarrow)\b")
_INSTALL = (
    "Install the driver's versions of scoresweep and polars on every executor, and point "
    "PYSPARK_PYTHON at that Python."
)


def map_batches(frame: DataFrame, work: Work, schema: Any = RECORDS) -> DataFrame:
    """`work` applied to each partition, once the result is asked for."""
    return frame.mapInArrow(partial(_run, _versions(), cloudpickle.dumps(work)), schema)


def record(part: int, value: object) -> pa.RecordBatch:
    """A value as a row of `RECORDS`."""
    payload = pa.array([pickle.dumps(value, pickle.HIGHEST_PROTOCOL)], pa.binary())
    return pa.record_batch({"part": pa.array([part], pa.int32()), "payload": payload})


def values_of(batches: Batches) -> Iterator[Any]:
    """The values of records."""
    return (pickle.loads(payload.as_buffer()) for batch in batches for payload in batch["payload"])


def collected(records: DataFrame) -> Iterator[Any]:
    """The values of a few records."""
    with explaining():
        return _unpickled(records.collect())


def streamed(records: DataFrame, about: int) -> Iterator[Any]:
    """The values of `about` so many records in order, without the driver holding many large ones.

    All are computed at once and kept by the executors. If they are small, that job brings them.
    """
    is_small = functions.length("payload") <= _MOST_BYTES_AT_ONCE // about
    records.persist(StorageLevel.DISK_ONLY)
    try:
        with explaining():
            rows = records.select(functions.when(is_small, records.payload).alias("payload"))
            small = rows.collect()
            is_whole = all(row.payload is not None for row in small)
            yield from _unpickled(small if is_whole else records.toLocalIterator(True))
    finally:
        release(records)


def release(frame: DataFrame) -> None:
    """Free what the executors keep of a frame, unless the session has ended already."""
    if frame.sparkSession.sparkContext._jsc is not None:
        frame.unpersist()


def partition_number() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def task_cores() -> int:
    context = TaskContext.get()
    return 1 if context is None else max(int(context.cpus()), 1)


@contextmanager
def explaining() -> Iterator[None]:
    """Raise an executor's `InputError` as it was, without the traces that Spark puts around it."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = str(error)
        if raised := _RAISED.search(text):
            raise InputError(raised[1]) from None
        if absent := _NOT_INSTALLED.search(text):
            raise InputError(f"Spark's executors cannot import {absent[1]}. {_INSTALL}") from None
        raise


def _unpickled(rows: Iterable[Any]) -> Iterator[Any]:
    return (pickle.loads(row.payload) for row in rows)


def _versions() -> str:
    import polars

    return f"scoresweep {__version__} with polars {polars.__version__}"


def _run(drivers: str, work: bytes, batches: Batches) -> Batches:
    # Every core has a Python worker of its own, and polars would start a thread per core in each.
    os.environ.setdefault("POLARS_MAX_THREADS", str(task_cores()))
    if _versions() != drivers:
        raise InputError(f"The driver has {drivers}, and an executor {_versions()}. {_INSTALL}")
    yield from pickle.loads(work)(batches)
