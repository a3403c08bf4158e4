"""Checking where a result is to go, before any work is done."""

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from scoresweep.errors import InputError
from scoresweep.output.files import FilePath, is_stream, real_path

FORMAT_BY_SUFFIX = {
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".md": "markdown",
}


def format_of(path: FilePath) -> str:
    """The table format that the suffix of `path` stands for.

    >>> format_of("metrics.CSV")
    'csv'
    """
    suffix = Path(path).suffix.lower()
    if suffix not in FORMAT_BY_SUFFIX:
        raise InputError(
            f"The name {os.fspath(path)!r} does not say which format to write. "
            f"End it with one of {', '.join(FORMAT_BY_SUFFIX)}. Spreadsheets open .csv."
        )
    return FORMAT_BY_SUFFIX[suffix]


def check_destination(path: FilePath, inputs: Iterable[object] = ()) -> None:
    """Refuse a file that cannot be written, or that is, or would become, part of `inputs`.

    An input may be a list of paths. Those that are no local path, such as frames and URIs, are
    passed over.

    >>> check_destination("metrics.csv", inputs=["scores.parquet"])
    """
    name, target = os.fspath(path), real_path(path)
    if "://" in name:
        shown = f"{name.partition('://')[0]}://..."  # the rest may hold a credential
        raise InputError(f"Cannot write to {shown}: give a local file, and upload it afterwards.")
    if target.is_dir() or name.endswith(("/", os.sep)):
        raise InputError(f"Cannot write to {name!r}: it is a folder. Add a file name.")
    if not target.parent.is_dir():
        raise InputError(
            f"Cannot write to {name!r}: the folder {str(Path(path).parent)!r} does not exist. "
            "Create it first."
        )
    needed = [target] if is_stream(target) else [target.parent, target]
    if any(place.exists() and not os.access(place, os.W_OK) for place in needed):
        raise InputError(f"Cannot write to {name!r}: permission denied. Choose another place.")
    for source in chain(*(one if isinstance(one, list | tuple) else [one] for one in inputs)):
        if isinstance(source, str | os.PathLike) and (clash := _clash(target, os.fspath(source))):
            raise InputError(f"Cannot write to {name!r}: {clash}. Choose another place.")


def _clash(target: Path, source: str) -> str | None:
    scheme, _, rest = source.partition("://")
    if rest and scheme != "file":
        return None
    place = real_path(rest or source)
    if _same_file(place, target):
        return f"it is the input {source!r}"
    # Beside a folder's data, a table would be read as more data the next time; a page would not.
    if not (target.suffix.lower() in FORMAT_BY_SUFFIX and not target.name.startswith(("_", "."))):
        return None
    if os.path.isdir(place):  # noqa: PTH112 - unlike Path.is_dir, never raises
        inside = place in target.parents
        return f"it would become part of the input folder {source!r}" if inside else None
    if glob.has_magic(source):
        matched = any(_matches(part.parts, place.parts) for part in (target, *target.parents))
        if matched or any(_same_file(Path(found), target) for found in glob.iglob(str(place))):  # noqa: PTH207
            return f"the input pattern {source!r} matches it"
    return None


def _same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a path, which need not exist yet, fits a glob."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    fits = parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])
    return fits and _matches(parts[1:], pattern[1:])
