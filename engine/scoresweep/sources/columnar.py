"""Parquet and Arrow files."""

import os
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from scoresweep.options import Options
from scoresweep.sources.paths import File

_MOST_ARROW_BYTES_HELD = 16_000_000


def scan_columnar(files: list[File], options: Options, **settings: Any) -> pl.LazyFrame:
    """Files of one format and schema. `settings` go to polars."""
    first = files[0]
    sources: Any = [file.source for file in files]
    settings |= first.scan_options(options) | {"glob": False, "hive_partitioning": False}
    if first.format == "parquet":
        return pl.scan_parquet(sources, **settings)
    if options.memory_limit is not None and (
        is_ipc_stream(first) or not isinstance(first.source, str)
    ):
        return _scan_arrow_in_pieces(first, options)
    if not isinstance(first.source, str):  # polars' IPC readers would race for an open file
        first.source.seek(0)
        sources = [first.source.read()]
    if is_ipc_stream(first):
        return pl.read_ipc_stream(sources[0]).lazy()
    if _is_read_by_uri(first, options):
        sources = [Path(path_in_scan(file, options)).as_uri() for file in files]
    return pl.scan_ipc(sources, **settings)


def _is_read_by_uri(file: File, options: Options) -> bool:
    """Polars maps a whole local Arrow file into memory, unless it is given as a URI."""
    is_mapped = file.format == "ipc" and isinstance(file.source, str) and not file.is_remote
    return is_mapped and options.memory_limit is not None


def path_in_scan(file: File, options: Options) -> str:
    """The path by which a scan of several files knows this one."""
    path = str(file.source)
    return os.path.realpath(path) if _is_read_by_uri(file, options) else path


def _scan_arrow_in_pieces(file: File, options: Options) -> pl.LazyFrame:
    """Arrow data that polars would only read whole."""
    import pyarrow as pa

    from scoresweep.sources.warehouse.spool import spool

    is_stream = is_ipc_stream(file)  # this also rewinds an open file
    source = pa.OSFile(file.source) if isinstance(file.source, str) else file.source
    try:
        if is_stream:
            batches = reader = pa.ipc.open_stream(source)
        else:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        frames = map(pl.DataFrame, chain([reader.schema.empty_table()], batches))
        return spool(frames, _MOST_ARROW_BYTES_HELD, options.temp_dir)[0].lazy()
    except pa.ArrowInvalid as error:
        raise EOFError(error) from None


def is_ipc_stream(file: File) -> bool:
    return file.format.startswith("ipc") and not file.is_remote and file.start(6) != b"ARROW1"
