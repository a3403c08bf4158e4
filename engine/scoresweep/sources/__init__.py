"""Anything users have, as a table of the columns that a verb needs."""

from typing import Any

import polars as pl

from scoresweep.options import Options
from scoresweep.sources.table import Request, Table


def open_table(data: Any, request: Request, options: Options, *, groupable: bool = False) -> Table:
    """Open `data`. If `groupable`, equal rows may come back as one, counted in `COUNT`."""
    frame = pl.read_csv(data) if isinstance(data, str) else pl.DataFrame(data)
    return Table(pl.DataFrame({alias: frame[column.name] for alias, column in request.items()}))
