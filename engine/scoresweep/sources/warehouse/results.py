"""Writes results back to a database table."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import pyarrow as pa

from scoresweep.errors import InputError
from scoresweep.sources.warehouse.database import Database, open_database
from scoresweep.sources.warehouse.dialects import POSTGRESQL, SQLITE, Dialect, quote_table

RUN_ID = "run_id"
_FRACTION = "DOUBLE PRECISION"


def write_results(frame: pl.DataFrame, target: Any, table: str, run_id: str) -> None:
    """Store `frame` in `table` with a `run_id` column, replacing that run's earlier rows.

    `target` is a database's address or file, or an ADBC connection. The table and any new columns
    are created. It is all one transaction, so a failure leaves the table as it was.

    >>> import pathlib, tempfile
    >>> file = pathlib.Path(tempfile.mkdtemp(), "results.sqlite")
    >>> write_results(pl.DataFrame({"roc_auc": [0.9]}), file, "metrics", "2025-03-31")
    """
    if not (isinstance(run_id, str) and run_id):
        raise InputError(f"`run_id` takes text that names the run, not {run_id!r}.")
    with (
        open_database(target, writable=True) as database,
        database.attempting(f"write table {table!r} of"),
    ):
        name = quote_table(table, database.dialect)
        frame = _storable(frame, run_id, database.dialect)
        with _transaction(database):
            if database.dialect is POSTGRESQL:  # writers take turns, so two reruns cannot both stay
                database.run("SELECT pg_advisory_xact_lock(hashtext('scoresweep'))::text")
            types = _make_room(database, name, frame)
            _replace_run(database, name, frame, types, run_id)


def _storable(frame: pl.DataFrame, run_id: str, dialect: Dialect) -> pl.DataFrame:
    """`frame` with the run in front, in types that every database has."""
    columns = [pl.repeat(run_id, frame.height, dtype=pl.String, eager=True).alias(RUN_ID)]
    seen = {dialect.fold(RUN_ID): RUN_ID}
    for column in frame:
        name = f"by_{column.name}" if dialect.fold(column.name) == RUN_ID else column.name
        if dialect.fold(name) in seen:
            raise InputError(
                f"{dialect.name} cannot tell the columns {seen[dialect.fold(name)]!r} and "
                f"{name!r} apart. Rename one."
            )
        seen[dialect.fold(name)] = name
        if column.dtype != pl.Null:  # it has no type yet, and a column left out is null anyway
            columns.append(_storable_column(column, dialect).alias(name))
    return pl.DataFrame(columns)


def _storable_column(column: pl.Series, dialect: Dialect) -> pl.Series:
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise InputError(f"Column {column.name!r} holds {dtype} values, which cannot be stored.")
    if dtype.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == column.null_count() else column.cast(pl.Decimal(38))
    if dtype.is_float():
        return column.cast(pl.Float64)
    if dtype == pl.Boolean or dtype.is_decimal():
        return column
    if dtype == pl.Date and dialect is not SQLITE:
        return column
    if dtype == pl.Datetime and dialect is not SQLITE:
        return column.dt.cast_time_unit("us")
    return column.dt.to_string() if dtype.is_temporal() else column.cast(pl.String)


def _sql_type(dtype: pl.DataType, dialect: Dialect) -> str:
    if isinstance(dtype, pl.Decimal):
        return "NUMERIC" if dialect is POSTGRESQL else f"DECIMAL(38, {dtype.scale})"
    if isinstance(dtype, pl.Datetime):
        return "TIMESTAMP WITH TIME ZONE" if dtype.time_zone else "TIMESTAMP"
    known = {pl.Int64: "BIGINT", pl.Float64: _FRACTION, pl.Boolean: "BOOLEAN", pl.Date: "DATE"}
    return next((name for kind, name in known.items() if dtype == kind), "TEXT")


@contextmanager
def _transaction(database: Database) -> Iterator[None]:
    """Commit the block's work or none of it, also on a connection that is set to autocommit."""
    connection = database.connection.adbc_connection
    autocommits = getattr(database.connection, "_autocommit", False)
    if autocommits:
        connection.set_autocommit(False)
    try:
        yield
        connection.commit()
    except BaseException:
        with suppress(Exception):  # a lost connection has rolled back by itself
            connection.rollback()
        raise
    finally:
        if autocommits:
            connection.set_autocommit(True)


def _make_room(database: Database, table: str, frame: pl.DataFrame) -> dict[str, str]:
    """Create the table, or add and widen its columns. Gives each column's SQL type."""
    dialect, quote = database.dialect, database.dialect.quote
    types = {name: _sql_type(dtype, dialect) for name, dtype in frame.schema.items()}
    declared = ", ".join(f"{quote(name)} {kind}" for name, kind in types.items())
    database.run(f"CREATE TABLE IF NOT EXISTS {table} ({declared})")
    stored = {dialect.fold(field.name): field.type for field in database.schema(table)}
    if dialect.fold(RUN_ID) not in stored:
        raise InputError(
            f"Table {table} has no column {RUN_ID!r}, so it is not a table of results. "
            "Name a new table."
        )
    for column in frame:
        name, kind = quote(column.name), stored.get(dialect.fold(column.name))
        if kind is None:
            database.run(f"ALTER TABLE {table} ADD COLUMN {name} {types[column.name]}")
        elif dialect is not SQLITE and _would_round(column, kind):
            database.run(f"ALTER TABLE {table} ALTER COLUMN {name} SET DATA TYPE {_FRACTION}")
    return types


def _would_round(column: pl.Series, stored: pa.DataType) -> bool:
    """Such as weighted counts in a column made for whole ones, which SQL rounds in silence."""
    if not (pa.types.is_integer(stored) or pa.types.is_decimal(stored)):
        return False
    if not column.dtype.is_numeric():
        return False
    kept = column.cast(pl.Decimal(38, getattr(stored, "scale", 0)), strict=False)
    return kept.cast(column.dtype).ne_missing(column).any()


def _replace_run(
    database: Database, table: str, frame: pl.DataFrame, types: dict[str, str], run_id: str
) -> None:
    """Load through a staging table: a bulk load copies bytes whatever the column's type."""
    dialect, quote = database.dialect, database.dialect.quote
    staging = f"scoresweep_{uuid.uuid4().hex}"
    staged = {
        f"c{place}": column.cast(pl.String) if column.dtype.is_decimal() else column
        for place, column in enumerate(frame)
    }
    with database.connection.cursor() as cursor:
        rows = pl.DataFrame(staged).to_arrow(compat_level=pl.CompatLevel.oldest())
        cursor.adbc_ingest(staging, rows, mode="create", temporary=True)
    values = (
        f"CAST({quote(key)} AS {types[column.name]})" if column.count() else "NULL"
        for key, column in zip(staged, frame, strict=True)
    )
    database.run(f"DELETE FROM {table} WHERE {quote(RUN_ID)} = {dialect.placeholder}", run_id)
    database.run(
        f"INSERT INTO {table} ({', '.join(map(quote, types))}) "
        f"SELECT {', '.join(values)} FROM {quote(staging)}"
    )
    database.run(f"DROP TABLE {quote(staging)}")
