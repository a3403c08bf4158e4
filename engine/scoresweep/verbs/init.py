"""A first job file, from the data's columns."""

import os
import re
from pathlib import Path
from typing import Any, Unpack

from scoresweep.errors import InputError
from scoresweep.jobs.starter import guess_columns, guess_label, starter_text
from scoresweep.options import Keywords, read_options
from scoresweep.output.destinations import check_destination
from scoresweep.output.files import FilePath, write_text
from scoresweep.progress import log
from scoresweep.shaping.late_labels import options_of_each
from scoresweep.sources import paths, peek
from scoresweep.sources.warehouse.secrets import redact

SAMPLE_ROWS = 50_000


def init(
    data: Any, *, output: FilePath = "job.toml", at: Any = None, **keywords: Unpack[Keywords]
) -> Path:
    """Write a commented job for `run`, and return its path. An existing file is never replaced.

    `label`, `score` and `by` are guessed from the first rows, unless they are given. Other options
    are copied into the job. Credentials are not: the job reads them from the environment.

    >>> init("scores.parquet", at=0.8)  # doctest: +SKIP
    PosixPath('job.toml')
    """
    options, target = read_options(keywords), Path(output).expanduser()
    sources = paths.addresses(data)
    if not sources or not all(isinstance(source, str) and source != "-" for source in sources):
        raise InputError(
            "A job reads its data again on every run, so `data` must be a path or URI."
        )
    check_destination(target)
    if target.exists():
        raise InputError(f"{str(target)!r} exists already. Name another file with `output`.")

    given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    own, late = (options, None) if options.labels is None else options_of_each(data, options)
    sample = peek(data, own, SAMPLE_ROWS)
    outcomes = peek(options.labels, late, SAMPLE_ROWS) if late else sample
    columns = guess_columns(sample, given, options.label or guess_label(outcomes, options))
    places = [_place(source, target, f"DATA{n or ''}") for n, source in enumerate(sources)]
    settings = {"data": places[0] if len(places) == 1 else places} | columns | given
    if at is not None:
        settings["at"] = at
    if options.confidence is None:
        settings["confidence"] = False
    for key in settings.keys() & {"labels", "temp_dir"}:
        settings[key] = _place(str(settings[key]), target, key)
    if options.storage_options:
        settings["storage_options"] = {key: _variable(key) for key in options.storage_options}
    groupings = read_options({"by": settings["by"]}).by
    write_text(starter_text(settings, groupings[0] if groupings else ()), target)
    return target


def _place(source: str, job: Path, name: str) -> str:
    """A path as seen from the job's folder, or an address."""
    if redact(source) != source:
        return _variable(f"SCORESWEEP_{name}")
    if "://" not in source and not source.startswith(("/", "~")):
        source = os.path.relpath(source, job.parent.resolve())
    return source.replace("${", "$${")


def _variable(name: str) -> str:
    variable = re.sub(r"\W", "_", name).upper()
    log.warning("The job holds no credentials: set %s in its environment.", variable)
    return f"${{{variable}}}"
