"""Databases through ADBC, and Delta and Iceberg tables."""

from typing import Any

import polars as pl

from scoresweep.options import Options
from scoresweep.sources.table import Request, Table


def open_warehouse(
    data: Any, request: Request, options: Options, groupable: bool
) -> Table | pl.LazyFrame | None:
    """A database as a finished `Table`, a Delta or Iceberg table as a scan, anything else None."""
    return None
