"""Standard input, open files and pipes, as files that can be read again."""

import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

from scoresweep.errors import InputError
from scoresweep.options import Options

# A stream can be read once, but a verb may open its data several times.
_spools: weakref.WeakKeyDictionary[Any, IO[bytes]] = weakref.WeakKeyDictionary()
_pipes: dict[tuple[int, ...], IO[bytes]] = {}


def spool(stream: Any, options: Options) -> IO[bytes]:
    """A copy of `stream` in a file without a name, which no crash can leave behind."""
    # Without a buffer, Python and polars agree on the position in the file.
    copy = tempfile.TemporaryFile(dir=options.temp_dir, buffering=0)  # noqa: SIM115
    with open(copy.fileno(), "wb", closefd=False) as writer:
        while piece := stream.read(1 << 20):
            writer.write(piece.encode() if isinstance(piece, str) else piece)
    copy.seek(0)
    return copy


def copy_of_stream(item: Any, options: Options) -> IO[bytes]:
    """All that an open file holds, or standard input if `item` is "-"."""
    stream = getattr(sys.stdin, "buffer", sys.stdin) if item == "-" else item
    if stream is None or stream.isatty():
        raise InputError("Nothing is piped to standard input. Name a file, or pipe one in.")
    if stream not in _spools:
        _spools[stream] = spool(stream, options)
    return _spools[stream]


def copy_of_pipe(pipe: Path, options: Options) -> IO[bytes]:
    """What was last written to a pipe, such as the shell's <(...)."""

    def state() -> tuple[int, ...]:
        status = pipe.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns

    if state() not in _pipes:
        with pipe.open("rb") as stream:
            copy = spool(stream, options)
        _pipes[state()] = copy
        return copy
    return _pipes[state()]
