"""Many files as one table. Files that share a schema share a scan."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from scoresweep.errors import InputError, counted
from scoresweep.options import Options
from scoresweep.sources import hive, names, paths
from scoresweep.sources.delimited import read_delimited
from scoresweep.sources.failures import Reading
from scoresweep.sources.paths import File
from scoresweep.sources.selection import SAMPLE_ROWS, Part, select, wanted_names
from scoresweep.sources.spelling import EXACT_IN_FLOAT
from scoresweep.sources.table import Request, Table
from scoresweep.sources.text import as_utf8
from scoresweep.sources.where import Predicate

_REMOTE_REQUESTS = 16


@dataclass(frozen=True)
class _Opened:
    file: File
    part: Part
    schema: pl.Schema
    keys: Mapping[str, str | None]  # the partition keys that are wanted and not in the file


def open_files(
    items: Sequence[Any], request: Request, predicate: Predicate | None, options: Options
) -> Table:
    """Open paths, globs, folders, URIs and streams. An empty `request` gives every column."""
    shown = [paths.printable(item, options) for item in items]
    origin = shown[0] if len(shown) == 1 else f"{shown[0]} and {counted(len(shown) - 1, 'other')}"
    reading = Reading(origin, options, [item for item in items if isinstance(item, str)])
    with reading():
        files = paths.list_files(items, options)
        keys = hive.partition_keys(files)
        opened = _open_wanted(files, keys, request, predicate, reading)
        if any(one.schema != opened[0].schema or one.file.format == "csv" for one in opened[1:]):
            # A writer with no rows to write may not know the columns or their types either.
            opened = [one for one in opened if _has_rows(one)] or opened[:1]
    parts = _parts(opened, options)
    suspects = [
        (one.file.name, partial(_needed_columns, one, request, predicate)) for one in opened
    ]
    reading = replace(reading, parts=parts, suspects=suspects)
    with reading():
        frames = [select(part, request, predicate) if request else part.rows for part in parts]
        rows = _stack(frames, parts, request) if request else frames[0]
    return Table(
        rows,
        origin,
        files=tuple(file.name for file in files if isinstance(file.source, str)),
        estimate_rows=partial(_estimate_rows, opened, reading),
        reading=replace(reading, rows=rows),
    )


def _open_wanted(
    files: list[File],
    keys: dict[str, pl.Series],
    request: Request,
    predicate: Predicate | None,
    reading: Reading,
) -> list[_Opened]:
    """Read the schema of each file that `where` does not rule out by its folder names."""

    def open_at(position: int) -> _Opened:
        own_keys = {name: values[position] for name, values in keys.items()}
        with replace(reading, origin=files[position].name)():
            return _open(files[position], own_keys, request, predicate, reading.options)

    positions: Sequence[int] = range(len(files) if request else 1)
    passing = hive.files_passing(keys, predicate, reading.origin) if predicate else None
    if passing is not None and predicate is not None:
        passing = passing or [0]
        # A folder `day=2025-01-31` may hold a finer column of that name, which then decides.
        own = open_at(passing[0]).schema
        shared = (own[name] for name in predicate.names.values() if name in keys and name in own)
        if not any(dtype == pl.Datetime or dtype.is_float() for dtype in shared):
            positions = passing
    if not files[0].is_remote:
        return [open_at(position) for position in positions]
    with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
        return list(pool.map(open_at, positions))


def _open(
    file: File,
    keys: dict[str, str | None],
    request: Request,
    predicate: Predicate | None,
    options: Options,
) -> _Opened:
    wanted = wanted_names(request, predicate)
    if file.format == "csv":
        numbers = [column.name for column in request.values() if column.kind != "text"]
        numbers += predicate.names.values() if predicate else ()
        required = [name for name in wanted if name not in keys]
        part = read_delimited(file, required, [n for n in wanted if n in keys], numbers, options)
    elif file.format == "ndjson":
        part = _read_ndjson(file, request, options)
    else:
        part = Part(_scan([file], options), file.name)
    schema = part.rows.collect_schema()
    known = [*schema, *keys]
    is_whole = all(names.find(name, known, loose=part.loose_names) for name in wanted)
    used = {
        k: v
        for k, v in keys.items()
        if k not in schema and (k in wanted or not (wanted and is_whole))
    }
    return _Opened(file, part, schema, used)


def _scan(files: list[File], options: Options) -> pl.LazyFrame:
    first = files[0]
    sources: Any = [file.source for file in files]
    settings = first.scan_options(options) | {"glob": False, "hive_partitioning": False}
    if first.format == "parquet":
        return pl.scan_parquet(sources, **settings)
    if _is_ipc_stream(first):
        return pl.concat(pl.read_ipc_stream(source).lazy() for source in sources)
    return pl.scan_ipc(sources, **settings)


def _is_ipc_stream(file: File) -> bool:
    return file.format.startswith("ipc") and not file.is_remote and file.start(6) != b"ARROW1"


def _read_ndjson(file: File, request: Request, options: Options) -> Part:
    file = as_utf8(file, options)
    if not file.is_remote and file.start(64).lstrip().startswith(b"["):
        rows = pl.read_json(file.source, infer_schema_length=None).lazy()
    else:
        # Types come from every row: from the first few, a late 0.5 would be cut to a whole number.
        source: Any = file.source
        if isinstance(source, str) and not file.is_remote:
            source = open(source, "rb")  # noqa: PTH123, SIM115 - a name would be read as a glob
        rows = pl.scan_ndjson(source, infer_schema_length=None, **file.scan_options(options))
    # JSON has no infinity, so a column of numbers may hold "inf" and count as text.
    schema = rows.collect_schema()
    numbers = [column.name for column in request.values() if column.kind == "number"]
    spelled = [name for name in numbers if schema.get(name) == pl.String]
    sample = rows.head(SAMPLE_ROWS).collect() if spelled else pl.DataFrame()
    return Part(rows, file.name, samples={name: sample[name] for name in spelled})


def _parts(opened: list[_Opened], options: Options) -> list[Part]:
    """The files in as few parts as their formats and schemas allow."""
    alike: dict[object, dict[object, list[_Opened]]] = {}
    for position, one in enumerate(opened):
        is_shared = one.file.format in ("parquet", "ipc") and isinstance(one.file.source, str)
        kind = (one.file.format, one.file.is_remote, repr(one.schema), _is_ipc_stream(one.file))
        by_keys = alike.setdefault(kind if is_shared else position, {})
        by_keys.setdefault(tuple(one.keys.items()), []).append(one)

    key_texts = {
        name: pl.Series([one.keys.get(name) for one in opened], dtype=pl.String).unique(
            maintain_order=True
        )
        for name in {name for one in opened for name in one.keys}
    }
    parts = []
    for by_keys in alike.values():
        scans = []
        for group in by_keys.values():
            rows = (
                group[0].part.rows
                if len(group) == 1
                else _scan([one.file for one in group], options)
            )
            scans.append(_with_keys(rows, group[0].keys))
        first = next(iter(by_keys.values()))[0]
        part, numbered = first.part, first.part.numbered
        if first.keys:
            part = replace(
                part,
                samples={**part.samples, **{name: key_texts[name] for name in first.keys}},
                complete=[*part.complete, *first.keys],
                numbered=numbered and partial(_numbered_with_keys, numbered, first.keys),
            )
        parts.append(replace(part, rows=pl.concat(scans) if len(scans) > 1 else scans[0]))
    return parts


def _has_rows(one: _Opened) -> bool:
    if one.file.format == "csv":
        return not one.part.complete or any(len(sample) for sample in one.part.samples.values())
    return one.part.rows.select(pl.len()).collect().item() > 0


def _with_keys(rows: pl.LazyFrame, keys: Mapping[str, str | None]) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(text, pl.String).alias(name) for name, text in keys.items())


def _numbered_with_keys(numbered: Any, keys: Mapping[str, str | None], name: str) -> pl.LazyFrame:
    return _with_keys(numbered(name), keys)


def _stack(frames: list[pl.LazyFrame], parts: list[Part], request: Request) -> pl.LazyFrame:
    if len(frames) == 1:
        return frames[0]
    schemas = [frame.collect_schema() for frame in frames]
    casts: list[list[pl.Expr]] = [[] for _ in frames]
    for alias, column in request.items():
        found = {schema[alias]: part.origin for schema, part in zip(schemas, parts, strict=True)}
        common = _common_type(list(found), is_text=column.kind == "text")
        if common is None:
            kinds = " and ".join(
                f"{dtype} in {origin}" for dtype, origin in list(found.items())[:3]
            )
            raise InputError(f"Column {column.name!r} is {kinds}. Save the files with one type.")
        for own, schema, part in zip(casts, schemas, parts, strict=True):
            values = pl.col(alias)
            if schema[alias].is_integer() and common.is_float():
                check = partial(_require_exact, column.name, part.origin)
                values = values.map_batches(check, schema[alias], is_elementwise=True)
            own.append(values.cast(common))
    return pl.concat(frame.select(own) for frame, own in zip(frames, casts, strict=True))


def _common_type(dtypes: list[pl.DataType], *, is_text: bool) -> pl.DataType | None:
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null] or dtypes
    if len(dtypes) == 1:
        return dtypes[0]
    textual = [dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes]
    if any(textual):
        # A float has many spellings, so 7.0 would not meet "7".
        fits = all(textual) or (is_text and not any(dtype.is_float() for dtype in dtypes))
        return pl.String() if fits else None
    if all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes):
        if any(dtype.is_float() for dtype in dtypes):
            return pl.Float64()
    elif not all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes):
        return None
    try:
        empty = [pl.DataFrame(schema={"values": dtype}) for dtype in dtypes]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError:
        return None


def _require_exact(name: str, origin: str, values: pl.Series) -> pl.Series:
    huge = values.filter(values.cast(pl.Float64).abs() >= EXACT_IN_FLOAT)
    if len(rounded := huge.filter(huge.cast(pl.Float64).cast(pl.Int128) != huge.cast(pl.Int128))):
        raise InputError(
            f"Column {name!r} holds {rounded[0]} in {origin} and fractions in other files, and no "
            "type holds both exactly. Save the files with one type."
        )
    return values


def _needed_columns(one: _Opened, request: Request, predicate: Predicate | None) -> pl.LazyFrame:
    places = (names.find(name, one.schema) for name in wanted_names(request, predicate))
    columns = {place.column for place in places if place}
    return one.part.rows.select(pl.selectors.by_name(columns or one.schema))


def _estimate_rows(opened: list[_Opened], reading: Reading) -> int | None:
    total = 0
    for one in opened:
        if one.file.format in ("parquet", "ipc", "ipc_stream") or one.part.complete:
            with reading():
                total += one.part.rows.select(pl.len()).collect().item()
        elif one.file.is_remote:
            return None
        else:
            start = one.file.start(1 << 16)
            if b"\0" in start:  # packed, so its size says little
                return None
            source = one.file.source
            size = os.stat(source if isinstance(source, str) else source.fileno()).st_size  # noqa: PTH116
            total += size * start.count(b"\n") // len(start)
    return total
