"""CSV and TSV as people save them."""

import zlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import polars as pl

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources import names, spelling
from scoresweep.sources.header import MOST_TITLE_LINES, Header, find_header
from scoresweep.sources.paths import PATH, File
from scoresweep.sources.selection import SAMPLE_ROWS, Part
from scoresweep.sources.text import as_utf8, wrong_encoding

_BEYOND = "<beyond the header>"
_FIELDS = pl.col(r"^field \d+$")


Scan = Callable[..., pl.LazyFrame]


def read_delimited(
    file: File,
    wanted: Collection[str],
    optional: Collection[str],
    numbers: Collection[str],
    options: Options,
) -> tuple[Part, Scan | None]:
    """The columns of `file` that `wanted` names, or all if it is empty, as text.

    A wanted name that the header lacks is left for the caller to report, with every column.
    Beside the part may come a way to scan other files that have the same `first_line`.
    """
    file = as_utf8(file, options)
    reach: dict[str, Any] = file.scan_options(options) | {"glob": False}
    most_lines = MOST_TITLE_LINES + SAMPLE_ROWS
    lines = pl.scan_lines(file.source, **reach).head(most_lines).collect().to_series().to_list()
    if "\0" in next(filter(None, lines), ""):
        raise wrong_encoding(file.name)
    header = find_header(lines, wanted, file, options)
    fields = [f"field {position}" for position in range(len(header.cells))]
    taken = _taken_fields(
        header, fields, [*wanted, *(n for n in optional if n in header.names)], file
    )

    scan = partial(_scan, header, fields, taken, options)
    sample = scan([file], whole_rows=True).head(most_lines).collect()
    is_short = len(lines) < most_lines
    numeric = [
        place.column for name in numbers if (place := names.find(name, sample.columns, loose=True))
    ]
    spelled = pl.concat([pl.Series(dtype=pl.String), *(sample[name] for name in numeric)])
    marks = spelling.decimal_marks(spelled, header.separator, options.decimal_comma)
    part = Part(
        sample.lazy() if is_short else scan([file]),
        file.name,
        samples=sample.to_dict(),
        complete=sample.columns if is_short else (),
        marks=marks,
        loose_names=True,
        numbered=lambda name: [(file.name, scan([file], line_column=name, whole_rows=True))],
    )
    is_plain = header.lines == 1 and marks.decimal == "." and isinstance(file.source, str)
    is_whole = all(names.find(name, sample.columns, loose=True) for name in wanted)
    return part, scan if is_plain and is_whole else None


def first_line(file: File) -> bytes | None:
    """The start of a local file up to its first line feed, if that is quick to get."""
    if file.is_remote or not isinstance(file.source, str):
        return None
    start = file.start(1 << 14)
    if start.startswith(b"\x1f\x8b"):
        try:
            start = zlib.decompressobj(wbits=31).decompress(start, 1 << 14)
        except zlib.error:
            return None
    elif file.suffixes[-1:] != [file.suffix] and file.suffixes:  # packed in some other way
        return None
    line, feed, _ = start.partition(b"\n")
    return line if feed else None


def _scan(
    header: Header,
    fields: list[str],
    taken: Mapping[str, str],
    options: Options,
    files: list[File],
    *,
    line_column: str | None = None,
    whole_rows: bool = False,
) -> pl.LazyFrame:
    """The taken fields of files that share `header`. Several files also give `PATH`."""
    sources: Any = [file.source for file in files]
    path_column = PATH if len(files) > 1 else None
    rows = pl.scan_csv(
        sources,
        has_header=False,
        skip_lines=header.lines,
        separator=header.separator,
        schema=dict.fromkeys([*fields, _BEYOND], pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        row_index_name=line_column,
        row_index_offset=header.lines + 1,
        include_file_paths=path_column,
        glob=False,
        **files[0].scan_options(options),
    )
    kept = {**taken, **{name: name for name in (line_column, path_column) if name}}
    if not whole_rows:  # the outer fields stand in for the rest in telling a blank row
        rows = rows.select(list(dict.fromkeys([*kept, fields[0], fields[-1], _BEYOND])))
    schema = rows.collect_schema()
    return rows.map_batches(
        partial(_tidy, kept, header, files[0].name),
        schema={name: schema[field] for field, name in kept.items()},
        streamable=True,
        slice_pushdown=True,
    )


def _taken_fields(
    header: Header, fields: list[str], wanted: Collection[str], file: File
) -> dict[str, str]:
    """The name of each field to read."""
    spellings = [cell if cell in wanted else cell.strip() for cell in header.cells]
    places = [names.find(name, spellings, loose=True) for name in wanted]
    for place in filter(None, places):
        if (times := spellings.count(place.column)) > 1:
            raise InputError(f"{file.name} has {times} columns named {place.column!r}. Rename one.")
    columns = [place.column for place in places if place] if wanted and all(places) else spellings
    return {fields[spellings.index(name)]: name for name in columns if name or name in wanted}


def _tidy(kept: Mapping[str, str], header: Header, origin: str, rows: pl.DataFrame) -> pl.DataFrame:
    """One batch without blank rows. A row that is too long has its values in wrong columns."""
    beyond = rows[_BEYOND]
    if beyond.null_count() < len(rows) and len(long := rows.filter(beyond.str.strip_chars() != "")):
        origin = long[PATH][0] if PATH in kept else origin
        raise InputError(
            f"{origin} has a row with more fields than the {len(header.cells)} of its header (the "
            f"first extra one is {long[_BEYOND][0][:80]!r}). Put quotes around values that hold "
            f"{header.separator!r}, decimal commas among them, or name another --separator."
        )
    texts = rows.select(_FIELDS)
    if not any(_is_filled(column) for column in texts.get_columns()[1:]):
        rows = rows.filter(
            texts.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
        )
    if header.cells != header.names and all(cell[:1] == " " for cell in header.cells[1:]):
        rows = rows.with_columns(_FIELDS.str.strip_chars().replace("", None))
    return pl.DataFrame({name: rows[field] for field, name in kept.items()})


def _is_filled(column: pl.Series) -> bool:
    return not column.has_nulls() and (column > " ").all()
