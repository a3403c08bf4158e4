"""Files that appear whole or not at all, and the checks that come before any work."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

from scoresweep.errors import InputError

FilePath = str | os.PathLike[str]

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

    Inputs that are no local path, such as frames and URIs, are passed over.

    >>> check_destination("metrics.csv", inputs=["scores.parquet"])
    """
    name, target = os.fspath(path), _real(path)
    if "://" in name:
        raise InputError(f"Cannot write to {name!r}: give a local file, and upload it afterwards.")
    if target.is_dir() or name.endswith(("/", os.sep)):
        raise InputError(f"Cannot write to {name!r}: it is a folder. Add a file name.")
    if not target.parent.is_dir():
        raise InputError(
            f"Cannot write to {name!r}: the folder {str(Path(path).parent)!r} does not exist. "
            "Create it first."
        )
    needed = [target] if _is_stream(target) else [target.parent, target]
    if any(place.exists() and not os.access(place, os.W_OK) for place in needed):
        raise InputError(f"Cannot write to {name!r}: permission denied. Choose another place.")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and (clash := _clash(target, os.fspath(source))):
            raise InputError(f"Cannot write to {name!r}: {clash}. Choose another place.")


@contextmanager
def atomic_file(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` only once the block has finished.

    >>> with atomic_file("greeting.txt") as file:  # doctest: +SKIP
    ...     file.write(b"hello")
    """
    target = _real(path)
    if _is_stream(target):
        with target.open("wb") as stream:
            yield stream
        return
    # Hidden and without a data suffix, so that what a kill leaves behind is never read as data.
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(text: str, path: FilePath) -> None:
    """Write UTF-8 text atomically.

    >>> write_text("hello", "greeting.txt")  # doctest: +SKIP
    """
    with atomic_file(path) as file:
        file.write(text.encode())


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _is_stream(target: Path) -> bool:
    """A pipe or a device, which a rename would destroy."""
    return target.is_fifo() or target.is_char_device()


def _clash(target: Path, source: str) -> str | None:
    scheme, _, rest = source.partition("://")
    if rest and scheme != "file":
        return None
    place = _real(rest or source)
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
