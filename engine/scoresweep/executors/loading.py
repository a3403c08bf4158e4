"""From what the user passed to a dataset: open, shape, check, and pick the executor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import polars as pl

from scoresweep.columns.cleaning import Cleaner
from scoresweep.columns.cohorts import check_groupable
from scoresweep.columns.request import LABEL, build_request, key_alias
from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.entities import EntityDataset
from scoresweep.executors.memory import MemoryDataset
from scoresweep.executors.threads import ROWS_PER_THREAD
from scoresweep.options import Options
from scoresweep.progress import announce
from scoresweep.resources import run_in_threads, usable_threads
from scoresweep.sources import open_table
from scoresweep.sources.table import Request, Table

ROWS_PER_CHUNK = 1 << 20


def load(data: Any, options: Options, extra: Sequence[str] = ()) -> Dataset:
    """Read and check `data`. `extra` names columns to group by besides those in `options`."""
    if options.label is None and options.labels is None:
        raise InputError("Name the column that holds the outcomes with `label` (--label).")
    request = build_request(options, extra)
    return load_table(open_shaped(data, request, options), request, options)


def open_shaped(data: Any, request: Request, options: Options) -> Table:
    """The requested columns under their aliases, with late labels joined and bins applied."""
    if options.labels is None:
        table = open_table(data, request, options, groupable=not options.per)
    else:
        from scoresweep.shaping.late_labels import open_joined

        table = open_joined(data, request, options)
    if not options.bin:
        return table
    from scoresweep.shaping.bins import bin_cohort

    with table.reading():
        binned = {
            key_alias(name): bin_cohort(table, key_alias(name), name, rule, options)
            for name, rule in options.bin.items()
        }
        return replace(table, rows=table.rows.with_columns(**binned))


def load_table(table: Table, request: Request, options: Options) -> Dataset:
    """Check a table that has the aliases of `request`."""
    threads = options.threads or usable_threads()
    with table.reading():
        rows, schema = _with_text_coded(table.rows, request)
        cleaner = Cleaner(rows.lazy(), schema, request, options)
        if isinstance(rows, pl.DataFrame):
            chunks = run_in_threads(cleaner.clean, _slices(rows, threads), threads)
        else:
            chunks = run_in_threads(cleaner.clean, _batches(rows, table), threads)
    in_memory = EntityDataset if options.per else MemoryDataset
    return in_memory(table, schema, cleaner, chunks, threads)


def _with_text_coded(
    rows: pl.DataFrame | pl.LazyFrame, request: Request
) -> tuple[pl.DataFrame | pl.LazyFrame, pl.Schema]:
    """Text labels and cohorts as categories, which take a quarter of the memory."""
    schema = rows.collect_schema()
    keys = {alias: c.name for alias, c in request.items() if alias == key_alias(c.name)}
    for alias, name in keys.items():
        check_groupable(name, schema[alias])
    coded = {
        alias: pl.Categorical(pl.Categories.random())
        for alias in (LABEL, *keys)
        if schema[alias] == pl.String
    }
    if not coded:
        return rows, schema
    cast = rows.lazy().cast(coded)  # type: ignore[arg-type]
    return cast.collect() if isinstance(rows, pl.DataFrame) else cast, pl.Schema(schema | coded)


def _slices(frame: pl.DataFrame, threads: int) -> list[pl.DataFrame]:
    """Views that threads can share out evenly, and that cross no seam between large buffers."""
    size = min(ROWS_PER_CHUNK, max(ROWS_PER_THREAD, -(-len(frame) // (4 * threads))))
    if len(frame) < 2 * ROWS_PER_THREAD:
        return [frame]
    slices, start = [], 0
    lengths = frame.to_series(0).chunk_lengths()
    for length in lengths if len(lengths) * ROWS_PER_THREAD < len(frame) else [len(frame)]:
        pieces = -(-length // size)
        cuts = [start + length * piece // max(pieces, 1) for piece in range(pieces + 1)]
        slices += [frame.slice(first, end - first) for first, end in pairwise(cuts)]
        start += length
    return slices


def _batches(rows: pl.LazyFrame, table: Table) -> Iterator[pl.DataFrame]:
    seen, expected = 0, None
    for batch in rows.collect_batches(chunk_size=ROWS_PER_CHUNK // 4):
        if seen and expected is None:
            expected = table.estimate_rows() or 0
        seen += len(batch)
        announce(f"Reading: {seen:,} rows", min(seen / expected, 1) if expected else None)
        yield batch
