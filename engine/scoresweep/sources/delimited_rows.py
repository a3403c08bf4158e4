"""The rows below a CSV's header, as text: without blank rows, and without stray spaces."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources.batches import scan_batches
from scoresweep.sources.header import Header
from scoresweep.sources.paths import PATH, File

_BEYOND = "<beyond the header>"
_FIELDS = pl.col(r"^\d+$")


@dataclass(frozen=True, eq=False)
class Layout:
    """What to read from the files that share `header`."""

    header: Header
    taken: Mapping[int, str]  # the name of each field to read, by its position
    trimmed: Collection[int]
    options: Options

    def scan(
        self, files: list[File], *, line_column: str | None = None, whole_rows: bool = False
    ) -> pl.LazyFrame:
        """The taken fields. Several files also give `PATH`. `whole_rows` suits a short read."""
        sources: Any = [file.source for file in files]
        path_column = PATH if len(files) > 1 else None
        fields = [str(position) for position in range(len(self.header.cells))]
        whole = pl.scan_csv(
            sources,
            has_header=False,
            skip_lines=self.header.lines,
            separator=self.header.separator,
            schema=dict.fromkeys([*fields, _BEYOND], pl.String),
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            row_index_name=line_column,
            row_index_offset=self.header.lines + 1,
            include_file_paths=path_column,
            glob=False,
            **files[0].scan_options(self.options),
        )
        kept = {str(position): name for position, name in self.taken.items()}
        kept |= {name: name for name in (line_column, path_column) if name}
        types = whole.collect_schema()
        schema = pl.Schema({name: types[field] for field, name in kept.items()})
        tidy = partial(self._tidy, kept, files[0].name)
        # The outer fields are enough to show that nearly any row is not blank.
        needed = list(dict.fromkeys([*kept, fields[0], fields[-1], _BEYOND]))
        if whole_rows or len(needed) == len(types):
            return whole.map_batches(tidy, schema=schema, streamable=True, slice_pushdown=True)
        return scan_batches(lambda: map(tidy, _widening(whole, needed)), schema)

    def _tidy(self, kept: Mapping[str, str], origin: str, rows: pl.DataFrame) -> pl.DataFrame:
        self._refuse_long_rows(rows, origin)
        if (blank := _blank(rows)) is not None:
            rows = rows.filter(~blank)
        trimmed = set(map(str, self.trimmed))
        return pl.DataFrame(
            {name: _trim(rows[key]) if key in trimmed else rows[key] for key, name in kept.items()}
        )

    def _refuse_long_rows(self, rows: pl.DataFrame, origin: str) -> None:
        """A row that is too long has its values in the wrong columns."""
        beyond = rows[_BEYOND]
        if beyond.null_count() == len(rows):
            return
        if len(long := rows.filter(beyond.str.strip_chars() != "")):
            raise InputError(
                f"{long[PATH][0] if PATH in rows else origin} has a row with more fields than the "
                f"{len(self.header.cells)} of its header (the first extra one is "
                f"{long[_BEYOND][0][:80]!r}). Put quotes around values that hold "
                f"{self.header.separator!r}, decimal commas among them, or name another "
                "--separator."
            )


def _widening(whole: pl.LazyFrame, needed: list[str]) -> Iterator[pl.DataFrame]:
    """The `needed` fields until a row looks blank, and from there all fields, which can tell."""
    done = 0
    for batch in whole.select(needed).collect_batches():
        if _blank(batch) is not None:
            break
        yield batch
        done += len(batch)
    else:
        return
    yield from whole.slice(done).collect_batches()


def _blank(rows: pl.DataFrame) -> pl.Series | None:
    """True for the rows whose fields hold at most spaces. None if there is no such row."""
    texts = rows.select(_FIELDS)
    if any(not column.has_nulls() and (column >= "!").all() for column in texts.get_columns()):
        return None
    is_empty = pl.all().str.strip_chars(" \t\r\n").fill_null("") == ""
    blank = texts.select(pl.all_horizontal(is_empty)).to_series()
    return blank if blank.any() else None


def _trim(text: pl.Series) -> pl.Series:
    """A cell of spaces looks empty, so it becomes null as an empty cell does."""
    trimmed = text.str.strip_chars()
    emptied = trimmed == ""
    if not emptied.any():
        return trimmed
    return trimmed.set((emptied & (text != "")).fill_null(False), None)
