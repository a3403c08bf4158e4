"""What the shell offers after a flag."""

import re
from contextlib import suppress
from pathlib import Path

import click

# Shells differ in how they insert a completion, so only names that need no quoting are offered.
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


def columns(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The columns of DATA, if it is a local file or folder. A comma starts a new name."""
    # While a flag still lacks its value, click leaves the arguments unassigned.
    data = ctx.args or ctx.params.get("data")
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
    from scoresweep.options import Options
    from scoresweep.sources import column_names

    return column_names(path, Options())
