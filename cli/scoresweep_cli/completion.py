"""What the shell offers after a flag."""

import re
from contextlib import suppress
from pathlib import Path

import click

# Shells differ in how they insert a completion, so only names that need no quoting are offered.
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


def columns(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The columns of DATA, if it is a local Parquet, Arrow or CSV file. Commas start a new name."""
    data = ctx.params.get("data")
    before, comma, start = typed.rpartition(",")
    with suppress(Exception):  # a Tab that finds nothing must not print an error
        names = _column_names(Path(data[0] if isinstance(data, list) else str(data)).expanduser())
        return [
            before + comma + name
            for name in names
            if name.startswith(start) and _PLAIN_NAME.fullmatch(name)
        ]
    return []


def _column_names(path: Path) -> list[str]:
    if not (path.is_file() or path.is_dir()):
        return []
    import polars as pl

    match path.suffix.lower():
        case ".csv" | ".tsv" as suffix:
            scan = pl.scan_csv(
                path, separator="," if suffix == ".csv" else "\t", infer_schema=False
            )
        case ".arrow" | ".feather" | ".ipc":
            scan = pl.scan_ipc(path)
        case _:
            scan = pl.scan_parquet(path)
    return scan.collect_schema().names()
