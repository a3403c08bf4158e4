"""CSV and TSV as people save them. The names that the user gave show where the header is."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources import names, spelling
from scoresweep.sources.paths import File
from scoresweep.sources.selection import SAMPLE_ROWS, Part
from scoresweep.sources.text import as_utf8, wrong_encoding

_SEPARATORS = ",;\t|"
_SPELLED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_MOST_TITLE_LINES = 200
_BEYOND = "<beyond the header>"


@dataclass(frozen=True)
class Header:
    """The names in a file's header, its separator, and the line on which it ends."""

    cells: list[str]
    separator: str
    lines: int

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]


def read_delimited(
    file: File,
    wanted: Collection[str],
    optional: Collection[str],
    numbers: Collection[str],
    options: Options,
) -> Part:
    """The columns of `file` that `wanted` names, or all if it is empty, as text.

    A wanted name that the header lacks is left for the caller to report, with every column.
    """
    file = as_utf8(file, options)
    reach = file.scan_options(options) | {"glob": False}
    most_lines = _MOST_TITLE_LINES + SAMPLE_ROWS
    lines = pl.scan_lines(file.source, **reach).head(most_lines).collect().to_series().to_list()
    if any("\0" in line for line in lines[:2]):
        raise wrong_encoding(file.name)
    header = _find_header(lines, wanted, file, options)
    fields = [f"field {position}" for position in range(len(header.cells))]
    taken = _taken_fields(
        header, fields, [*wanted, *(n for n in optional if n in header.names)], file
    )

    def scan(line_column: str | None = None, *, whole_rows: bool = True) -> pl.LazyFrame:
        rows = pl.scan_csv(
            file.source,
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
            **reach,
        )
        kept = taken | ({line_column: line_column} if line_column else {})
        if not whole_rows:  # the outer fields stand in for the rest in telling a blank row
            rows = rows.select(list(dict.fromkeys([*kept, fields[0], fields[-1], _BEYOND])))
        schema = rows.collect_schema()
        return rows.map_batches(
            partial(_tidy, kept, header, file.name),
            schema={name: schema[field] for field, name in kept.items()},
            streamable=True,
            slice_pushdown=True,
        )

    sample = scan().head(most_lines).collect()
    is_short = len(lines) < most_lines
    numeric = [
        place.column for name in numbers if (place := names.find(name, sample.columns, loose=True))
    ]
    spelled = pl.concat([pl.Series(dtype=pl.String), *(sample[name] for name in numeric)])
    return Part(
        sample.lazy() if is_short else scan(whole_rows=False),
        file.name,
        samples=sample.to_dict(),
        complete=sample.columns if is_short else (),
        marks=spelling.decimal_marks(spelled, header.separator, options.decimal_comma),
        loose_names=True,
        numbered=scan,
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
        raise InputError(
            f"{origin} has a row with more fields than the {len(header.cells)} of its header (the "
            f"first extra one is {long[_BEYOND][0][:80]!r}). Put quotes around values that hold "
            f"{header.separator!r}, decimal commas among them, or name another --separator."
        )
    texts = rows.select(pl.col(pl.String))
    if not any(_is_filled(column) for column in texts.get_columns()[1:]):
        rows = rows.filter(
            texts.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
        )
    if header.cells != header.names and all(cell[:1] == " " for cell in header.cells[1:]):
        rows = rows.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    return pl.DataFrame({name: rows[field] for field, name in kept.items()})


def _is_filled(column: pl.Series) -> bool:
    return not column.has_nulls() and (column > " ").all()


def _find_header(lines: list[str], wanted: Collection[str], file: File, options: Options) -> Header:
    """The first row that holds every wanted name, or else the likeliest header."""
    lines = [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []
    separators = _separators(options)
    sought = {names.folded(name) for name in wanted}
    best, best_merit = None, (0, 0)
    for start in range(min(len(lines), _MOST_TITLE_LINES)):
        headers = list(_headers_at(lines, start, separators))
        for header in sorted(headers, key=lambda header: -len(header.cells)):
            cells = {names.folded(cell) for cell in header.cells} - {""}
            if sought and sought <= cells:
                return _unsplit(header, options) if len(header.cells) == 1 else header
            merit = (len(sought & cells), len(cells))
            if merit > best_merit and (merit[0] > best_merit[0] or not _has_numbers(header)):
                best, best_merit = header, merit
    if best is None and not any(line.strip() for line in lines):
        return Header(list(wanted) or [""], ",", len(lines))  # an empty part
    if best is None or (best_merit == (0, 1) and len(sought) > 1):
        shown = next(line for line in lines if line.strip())[:80]
        raise InputError(
            f"No header that names {', '.join(map(repr, wanted)) or 'the columns'} was found in "
            f"{file.name}, which starts with {shown!r}. Add a header row, or say what splits the "
            "columns with --separator."
        )
    return best


def _unsplit(header: Header, options: Options) -> Header:
    """A file of one column has no separator to find, and its commas are decimal commas."""
    return header if options.separator else Header(header.cells, "\t", header.lines)


def _has_numbers(header: Header) -> bool:
    return any(re.fullmatch(r"\s*-?(\d*[.,]\d+(e-?\d+)?|[01])\s*", cell) for cell in header.cells)


def _headers_at(lines: list[str], start: int, separators: str) -> Iterator[Header]:
    for separator in separators:
        reader = csv.reader(
            (line + "\n" for line in lines[start : start + 20]), delimiter=separator
        )
        try:
            cells = next(reader)
        except csv.Error:
            continue
        cells = [f" {cell.strip()[1:-1]}" if cell[:2] == ' "' else cell for cell in cells]
        yield Header(cells, separator, start + reader.line_num)


def _separators(options: Options) -> str:
    if options.separator is None:
        return _SEPARATORS
    separator = _SPELLED_SEPARATORS.get(options.separator.lower(), options.separator)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise InputError(f"`separator` is one character, such as ';', or tab, not {separator!r}.")
    return separator
