"""Delta and Iceberg tables as polars scans, each fixed at one version."""

import copy
import os
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from scoresweep.errors import InputError, listing
from scoresweep.options import Options
from scoresweep.sources.libraries import is_instance
from scoresweep.sources.warehouse.failures import classify_store_failure, import_extra, translated
from scoresweep.sources.warehouse.layouts import METADATA_SUFFIX, Layout, find_layout, is_remote
from scoresweep.sources.warehouse.secrets import redact

_CATALOG = "iceberg://"
# The same `storage_options` serve files, Delta and Iceberg.
_ICEBERG_NAMES = {
    "access_key_id": "s3.access-key-id",
    "secret_access_key": "s3.secret-access-key",
    "session_token": "s3.session-token",
    "endpoint": "s3.endpoint",
    "endpoint_url": "s3.endpoint",
    "region": "s3.region",
    "azure_storage_account_name": "adls.account-name",
    "azure_storage_account_key": "adls.account-key",
    "azure_storage_sas_key": "adls.sas-token",
}


def open_lake(data: Any, options: Options) -> pl.LazyFrame | None:
    """A scan of `data` if it is a Delta or Iceberg table."""
    if is_instance(data, "deltalake", "DeltaTable"):
        with _opening("the Delta table", options):
            return _scan_delta(data, options)
    if is_instance(data, "pyiceberg.table", "Table"):
        with _opening("the Iceberg table", options):
            return _scan_iceberg(copy.copy(data), options)  # a commit moves the caller's object on
    several = data if isinstance(data, list | tuple) else [data]
    if not (several and all(isinstance(path, str | os.PathLike) for path in several)):
        return None
    paths = [str(os.fspath(path)) for path in several]
    at_version = "" if options.version is None else f" at version {options.version}"
    with _opening(redact(paths[0], options) + at_version, options):
        if is_catalog(data):
            return _scan_iceberg(_from_catalog(paths[0].removeprefix(_CATALOG), options), options)
        return _scan_paths([_absolute(path) for path in paths], options)


def is_catalog(data: Any) -> bool:
    return isinstance(data, str) and data.startswith(_CATALOG)


def _scan_paths(paths: list[str], options: Options) -> pl.LazyFrame | None:
    stated = (options.input_format or "").capitalize()
    if paths[0].endswith(METADATA_SUFFIX):
        stated = "Iceberg"
    is_stated = len(paths) == 1 and stated in ("Delta", "Iceberg")
    layout = Layout(stated, paths[0], is_whole=True) if is_stated else find_layout(paths, options)
    if layout is None:
        return None
    if layout.is_whole and layout.format == "Delta":
        return _scan_delta(layout.root, options)
    if layout.is_whole and layout.format == "Iceberg":
        return _scan_iceberg(_from_metadata(layout.root, options), options)
    way_out = "Give that folder alone, and pick rows with `where`."
    raise InputError(
        f"{redact(layout.root, options)} is a table in the {layout.format} format, and read as "
        "plain files it would count deleted rows. "
        + ("Export its current rows first." if layout.format == "Hudi" else way_out)
    )


def _scan_delta(source: Any, options: Options) -> pl.LazyFrame:
    import_extra("deltalake", "delta")
    settings, version = dict(options.storage_options or {}), options.version
    if not isinstance(source, str):  # load it anew, as a commit moves the caller's object on
        version = source.version() if version is None else version
        source, settings = source.table_uri, (source._storage_options or {}) | settings
    scan = pl.scan_delta(source, version=version, storage_options=settings or None)
    scan.collect_schema()  # loads the log, which fixes the version for every later pass
    return scan


def _scan_iceberg(table: Any, options: Options) -> pl.LazyFrame:
    snapshots = [snapshot.snapshot_id for snapshot in reversed(table.snapshots())]
    if options.version is not None and options.version not in snapshots:
        raise InputError(
            f"The Iceberg table has no snapshot {options.version}. Newest first, it has "
            f"{listing(snapshots) or 'none'}."
        )
    settings = {**table.io.properties, **_iceberg_settings(options)}
    # A catalog's own settings, such as its address, mean nothing to the file store.
    for_store = {name: value for name, value in settings.items() if "." in name}
    given = {**for_store, **(options.storage_options or {})}
    scan = pl.scan_iceberg(table, snapshot_id=options.version, storage_options=given or None)
    scan.collect_schema()
    return scan


def _from_catalog(name: str, options: Options) -> Any:
    if options.table is None:
        raise InputError("Say which table of the Iceberg catalog to read, with `table`.")
    catalogs = import_extra("pyiceberg.catalog", "iceberg")
    catalog = catalogs.load_catalog(name.strip("/") or None, **_iceberg_settings(options))
    with closing(catalog):
        return catalog.load_table(options.table)


def _from_metadata(location: str, options: Options) -> Any:
    tables = import_extra("pyiceberg.table", "iceberg")
    try:
        return tables.StaticTable.from_metadata(location, _iceberg_settings(options))
    except FileNotFoundError:
        if location.endswith(METADATA_SUFFIX):
            raise InputError(f"There is no file {redact(location, options)}.") from None
    raise InputError(
        f"The folder {redact(location, options)} does not say which Iceberg metadata is current: "
        f"only the catalog knows. Give {_CATALOG}CATALOG with `table`, or one of the files "
        f"metadata/*{METADATA_SUFFIX}."
    )


def _iceberg_settings(options: Options) -> dict[str, str]:
    settings = {
        _ICEBERG_NAMES.get(name.lower().removeprefix("aws_"), name): value
        for name, value in (options.storage_options or {}).items()
    }
    if "s3.endpoint" in settings:  # or Amazon would be asked where a private store's bucket is
        settings.setdefault("s3.region", "us-east-1")
    return settings


def _absolute(path: str) -> str:
    if path.startswith("file://"):
        return unquote(path.removeprefix("file://"))
    return path.rstrip("/") if is_remote(path) else str(Path(path).expanduser().absolute())


def _opening(origin: str, options: Options) -> AbstractContextManager[None]:
    return translated(f"open {origin}", partial(redact, options=options), classify_store_failure)
