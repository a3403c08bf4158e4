"""From paths, globs, folders, URIs and streams to the list of data files and their formats."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from scoresweep.errors import InputError, listing, suggestion
from scoresweep.options import Options
from scoresweep.progress import log
from scoresweep.sources.stores import WILDCARD, list_remote
from scoresweep.sources.streams import copy_of_pipe, copy_of_stream
from scoresweep.sources.warehouse.secrets import redact

FORMATS = {
    **dict.fromkeys(["parquet", "parq", "pq"], "parquet"),
    **dict.fromkeys(["ipc", "arrow", "feather"], "ipc"),
    "arrows": "ipc_stream",
    **dict.fromkeys(["csv", "tsv", "tab", "psv"], "csv"),
    **dict.fromkeys(["ndjson", "jsonl", "json"], "ndjson"),
}
PATH = "<file path>"  # the column in which a scan of several files says which one a row is from
STANDARD_INPUT = "standard input"

_COMPRESSIONS = ("gz", "gzip", "zst", "zstd", "bz2", "xz", "zip")
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff\xff\xff\xff": "ipc_stream", b'{"': "ndjson"}
_NOT_DATA = (
    "crc",
    "bak",
    "md",
    "rst",
    "log",
    "html",
    "yaml",
    "yml",
    "toml",
    "py",
    "sh",
    "sql",
    "ipynb",
)
_WORKBOOKS = ("xlsx", "xlsm", "xls", "ods")
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")


@dataclass(frozen=True)
class File:
    """One data file."""

    source: str | IO[bytes]
    name: str  # safe to print
    format: str = ""

    def __repr__(self) -> str:
        return self.name

    @property
    def is_remote(self) -> bool:
        return isinstance(self.source, str) and bool(_URI.match(self.source))

    @property
    def suffixes(self) -> list[str]:
        path = urlsplit(self.name).path if self.name.startswith("http") else self.name
        return os.path.basename(path).lower().split(".")[1:]  # noqa: PTH119

    @property
    def suffix(self) -> str:
        """The last suffix that does not name a compression."""
        return next((s for s in reversed(self.suffixes) if s not in _COMPRESSIONS), "")

    @property
    def size(self) -> int:
        """The bytes in a local file."""
        place = self.source if isinstance(self.source, str) else self.source.fileno()
        return os.stat(place).st_size  # noqa: PTH116

    def start(self, size: int) -> bytes:
        """The first bytes of a local file."""
        if isinstance(self.source, str):
            with Path(self.source).open("rb") as stream:
                return stream.read(size)
        self.source.seek(0)
        start = self.source.read(size)
        self.source.seek(0)
        return start

    def scan_options(self, options: Options) -> dict[str, Any]:
        """What polars needs to reach this file."""
        return (
            {"storage_options": dict(options.storage_options or {}) or None}
            if self.is_remote
            else {}
        )


def addresses(data: Any) -> list[Any] | None:
    """`data` as a list of paths, URIs and streams, or None if it is something else."""
    items = (
        list(data) if isinstance(data, Sequence | Iterator) and not _is_address(data) else [data]
    )
    if not items or not all(_is_address(item) for item in items):
        return None
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


def printable(address: Any, options: Options) -> str:
    """An address without user name, password or query string."""
    if not isinstance(address, str):
        return "the stream"
    if not _URI.match(address):
        return STANDARD_INPUT if address == "-" else address
    address = re.sub(r"(?<=://)[^/]*:[^/]*@|(?<=http://)[^/]*@|(?<=https://)[^/]*@", "", address)
    return redact(re.sub(r"\?[^/]*=.*" if address[:4] != "http" else r"\?.*", "", address), options)


def list_files(items: Sequence[Any], options: Options) -> list[File]:
    """Every data file that `items` name, once, with its format."""
    chosen = options.input_format and options.input_format.lower()
    if chosen and chosen not in FORMATS:
        raise InputError(f"`input_format` cannot be {chosen!r}. {suggestion(chosen, FORMATS)}")
    found: dict[object, File] = {}
    for item in items:
        for file in _expand(item, chosen and FORMATS[chosen], options):
            is_local = isinstance(file.source, str) and not file.is_remote
            found.setdefault(os.path.realpath(str(file.source)) if is_local else file.source, file)
    return list(found.values())


def _is_address(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | io.IOBase)


def _expand(item: Any, chosen: str | None, options: Options) -> list[File]:
    name = printable(item, options)
    if item == "-" or not isinstance(item, str):
        return [_named(File(copy_of_stream(item, options), name), chosen)]
    if item.startswith("file://"):
        item = unquote(urlsplit(item).path)
    if _URI.match(item):
        return _expand_uri(item, name, chosen, options)

    path = Path(item).expanduser()
    if path.is_file():
        return [_named(File(str(path), name), chosen)]
    if path.exists() and not path.is_dir():
        return [_named(File(copy_of_pipe(path, options), name), chosen)]
    if item and path.is_dir():
        return _data_files(list(_walk(str(path))), name, chosen)
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not matches:
        raise InputError(_not_found(path, item))
    root = _root(str(path))
    visible = (match for match in matches if not _is_hidden(match.removeprefix(root)))
    return _data_files([file for match in visible for file in _walk(match)], name, chosen)


def _not_found(path: Path, item: str) -> str:
    shown = redact(item)  # it may be a database's connection string
    if WILDCARD.search(item):
        return f"No file matches {shown!r}."
    nearby = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    advice = suggestion(path.name, nearby)
    hint = f" {advice}" if advice.startswith("Did you mean") else ""
    return f"There is no file or folder {shown!r}.{hint}"


def _root(pattern: str) -> str:
    """The folders that come before the first wildcard."""
    fixed = WILDCARD.split(pattern)[0]
    return fixed[: max(fixed.rfind("/"), fixed.rfind(os.sep)) + 1]


def _is_hidden(relative: str) -> bool:
    """Spark's rule: `_SUCCESS`, `_temporary/` and `.crc` files, but not `_day=1/`."""
    return any(
        part[:1] == "." or (part[:1] == "_" and "=" not in part) or part.endswith("$folder$")
        for part in re.split(r"[/\\]", relative)
    )


def _walk(path: str) -> Iterator[File]:
    if not Path(path).is_dir():
        if Path(path).stat().st_size:
            yield File(path, path)
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if not _is_hidden(entry.name):
                yield from _walk(entry.path)


def _expand_uri(uri: str, name: str, chosen: str | None, options: Options) -> list[File]:
    file = File(uri, name)
    is_pattern = bool(WILDCARD.search(uri))
    if uri.startswith("http") or (not is_pattern and file.suffix in FORMATS and uri[-1] != "/"):
        # Spark names folders scores.parquet too.
        inside = [] if uri.startswith("http") else list_remote(uri + "/**/*", options, quiet=True)
        if not inside:
            return [_named(file, chosen)]
    pattern = uri if is_pattern else uri.rstrip("/") + "/**/*"
    listed = list_remote(pattern, options)
    if not listed and not is_pattern:
        return [_named(file, chosen)]
    visible = (path for path in listed if not _is_hidden(path.removeprefix(_root(pattern))))
    return _data_files([File(path, printable(path, options)) for path in visible], name, chosen)


def _named(file: File, chosen: str | None) -> File:
    """A file that the user named, with its format."""
    if file.suffix in _WORKBOOKS and not chosen:
        raise InputError(f"{file.name} is a workbook. Save the sheet as CSV, and name that file.")
    if not file.is_remote and not file.start(1):
        raise InputError(f"There are no rows: {file.name} is empty.")
    found = chosen or _format(file)
    if not found and file.is_remote:
        raise InputError(
            f"No data files were found at {file.name}. If it is one file, say what it holds with "
            "--input-format parquet, ipc, csv or ndjson."
        )
    return replace(file, format=found or "csv")


def _format(file: File) -> str | None:
    if file.suffix in FORMATS or file.is_remote:
        return FORMATS.get(file.suffix)
    start = file.start(8)
    return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)


def _data_files(files: list[File], origin: str, chosen: str | None) -> list[File]:
    """The files of a folder or glob that hold data. They must share one format."""
    files = sorted((file for file in files if file.suffix not in _NOT_DATA), key=lambda f: f.name)
    files = [replace(file, format=_format(file) or "") for file in files]
    formats = sorted({file.format for file in files} - {""})
    if len(formats) > 1 and chosen not in formats:
        examples = [next(file.name for file in files if file.format == f) for f in formats]
        raise InputError(
            f"{origin} holds files of several formats, such as {listing(examples)}. Pick one with "
            f"--input-format, or with a glob such as '*.{formats[0]}'."
        )
    wanted = chosen or (formats[0] if formats else "csv")
    if wanted in formats:  # a file without any suffix may be a part, so it is read or refused
        if others := [file.name for file in files if not file.format and file.suffix]:
            log.warning(f"Left out of {origin}, as not {wanted} by name: {listing(others)}.")
        files = [
            file for file in files if file.format == wanted or not (file.format or file.suffix)
        ]
    if not files:
        raise InputError(f"There are no data files in {origin}.")
    return [replace(file, format=wanted) for file in files]
