"""Finds the Delta and Iceberg tables that a path touches.

Their folders keep deleted rows in Parquet files, so they must never be read as plain files.
"""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from polars.io._expand_paths import _expand_paths

from scoresweep.options import Options

METADATA_SUFFIX = ".metadata.json"
_PATTERN = re.compile(r"[*?\[]")
_REMOTE_MARK = re.compile(r"/(?:(_delta_log)/[^/]+|metadata/[^/]+\.metadata\.json)$")
_DATA_FILE = re.compile(r"\.(parquet|pq|arrow|ipc|feather|[ct]sv|txt|ndjson|jsonl?|gz|zst)$", re.I)


@dataclass(frozen=True)
class Layout:
    """A table's format and folder, and whether the path named exactly that folder."""

    format: str
    root: str
    is_whole: bool


def is_remote(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def find_layout(paths: Sequence[str], options: Options) -> Layout | None:
    """The first table that `paths` name, hold or lie in."""
    remote = [path for path in paths if is_remote(path)]
    local = [
        Path(path.removeprefix("file://")).expanduser() for path in paths if not is_remote(path)
    ]
    found = itertools.chain(_local(local), *(_remote(path, options) for path in remote))
    return next(found, None)


def _local(paths: list[Path]) -> Iterator[Layout]:
    if len(paths) == 1 and paths[0].is_file():
        return  # one file, asked for by name
    named = {path.resolve() for path in paths if path.is_dir()}
    matches = [match.resolve() for path in paths for match in _matches(path)]
    folders = {match if match.is_dir() else match.parent for match in matches}
    above = {parent for folder in folders for parent in (folder, *folder.parents)}
    below = (Path(inner) for match in matches if match.is_dir() for inner, _, _ in os.walk(match))
    for folder in itertools.chain(sorted(above, reverse=True), below):
        if table_format := _format_of(folder):
            yield Layout(table_format, str(folder), is_whole=named == {folder})


def _matches(path: Path) -> list[Path]:
    if os.path.exists(path):  # noqa: PTH110 (never raises)
        return [path]
    return [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207


def _format_of(folder: Path) -> str | None:
    if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112
        return "Delta"
    metadata = folder / "metadata"
    if os.path.isdir(metadata) and any(metadata.glob(f"*{METADATA_SUFFIX}")):  # noqa: PTH112
        return "Iceberg"
    return None


def _remote(path: str, options: Options) -> Iterator[Layout]:
    path = path.rstrip("/")
    if path.startswith(("http://", "https://", "hf://")):
        return
    scheme, _, rest = path.partition("://")
    fixed = list(itertools.takewhile(lambda part: not _PATTERN.search(part), rest.split("/")))
    folder = f"{scheme}://{'/'.join(fixed)}"
    if folder == path and _DATA_FILE.search(path) and not _has_delta_log(path, options):
        return
    # A partition, or Iceberg's data folder, has the table's own folder above it.
    while len(fixed) > 1 and "=" in fixed[-1]:
        fixed.pop()
    root = f"{scheme}://{'/'.join(fixed)}"
    patterns = [f"{root}/_delta_log/*", f"{root.removesuffix('/data')}/metadata/*.json"]
    if folder == path or "/" in path.removeprefix(f"{folder}/") or "**" in path:
        patterns.append(f"{path if folder == path else _folders_of(path)}/**/*.json")
    for pattern in patterns:
        for file in _list(pattern, options):
            if mark := _REMOTE_MARK.search(file):
                found = file[: mark.start()]
                yield Layout("Delta" if mark[1] else "Iceberg", found, is_whole=found == path)


def _folders_of(pattern: str) -> str:
    return pattern.rpartition("/")[0].removesuffix("/**")


def _has_delta_log(path: str, options: Options) -> bool:
    try:
        return bool(_list(f"{path}/_delta_log/*", options))
    except OSError:
        return False  # the right to read a file does not bring the right to list


def _list(pattern: str, options: Options) -> list[str]:
    settings = dict(options.storage_options) if options.storage_options else None
    return _expand_paths(pattern, storage_options=settings).collect().to_series().to_list()
