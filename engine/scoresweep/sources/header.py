"""Finds the header of a CSV: the first row that some separator splits into the user's names."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources import names
from scoresweep.sources.paths import File

_SEPARATORS = ",;\t|"
_SPELLED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
MOST_TITLE_LINES = 200


@dataclass(frozen=True)
class Header:
    """The names in a file's header, its separator, and the line on which it ends."""

    cells: list[str]
    separator: str
    lines: int

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def is_padded(self) -> bool:
        """Whether a space follows each separator."""
        return self.cells != self.names and all(cell[:1] == " " for cell in self.cells[1:])


def find_header(lines: list[str], wanted: Collection[str], file: File, options: Options) -> Header:
    """The first row that holds every wanted name, or else the likeliest header."""
    lines = [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []
    separators = _separators(options)
    sought = {names.folded(name) for name in wanted}
    best, best_merit = None, (0, 0)
    for start in range(min(len(lines), MOST_TITLE_LINES)):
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
            f"{file.name}, which starts with {shown!r}. Add a header row, or say how the file is "
            "written with --separator or --encoding."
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
