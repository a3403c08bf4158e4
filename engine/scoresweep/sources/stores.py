"""Listing what an object store holds."""

import re

import polars as pl
from polars.io._expand_paths import _expand_paths  # polars has no public way to list a store

from scoresweep.options import Options

WILDCARD = re.compile(r"[*?\[]")


def list_remote(pattern: str, options: Options, *, quiet: bool = False) -> list[str]:
    """The objects of a store that match. If `quiet`, none where the store refuses to say."""
    storage = dict(options.storage_options or {}) or None
    try:
        return _expand_paths(pattern, storage_options=storage).collect().to_series().to_list()
    except (OSError, pl.exceptions.PolarsError):
        if quiet:  # the right to read a file need not include listing the folders around it
            return []
        raise
