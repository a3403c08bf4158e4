"""Standard input, open files and pipes, as files that can be read again.

A stream can be read once, but a verb may open its data several times. So the latest copy serves
for as long as the stream has nothing new to give.
"""

import os
import sys
import weakref
from pathlib import Path
from typing import IO, Any

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources.temporary import nameless_file, temp_folder

_streams: weakref.WeakKeyDictionary[Any, IO[bytes]] = weakref.WeakKeyDictionary()
_pipes: dict[tuple[int, ...], IO[bytes]] = {}


def copied(stream: Any, options: Options, earlier: IO[bytes] | None = None) -> IO[bytes]:
    """The rest of `stream` in a temporary file, or the `earlier` copy if there is no rest."""
    piece = stream.read(1 << 20)
    if earlier is not None and not piece:
        return earlier
    copy = nameless_file(temp_folder(options.temp_dir))
    with open(copy.fileno(), "wb", closefd=False) as writer:
        while piece:
            writer.write(piece.encode() if isinstance(piece, str) else piece)
            piece = stream.read(1 << 20)
    copy.seek(0)
    return copy


def copy_of_stream(item: Any, options: Options) -> IO[bytes]:
    """All that an open file holds, or standard input if `item` is "-"."""
    stream = getattr(sys.stdin, "buffer", sys.stdin) if item == "-" else item
    if stream is None or stream.isatty():
        raise InputError("Nothing is piped to standard input. Name a file, or pipe one in.")
    _streams[stream] = copy = copied(stream, options, _streams.get(stream))
    return copy


def copy_of_pipe(pipe: Path, options: Options) -> IO[bytes]:
    """What was last written to a pipe, such as the shell's <(...)."""

    def state() -> tuple[int, ...]:
        status = pipe.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns

    earlier = _pipes.get(state())
    with open(pipe, "rb", opener=None if earlier is None else _without_waiting) as stream:
        copy = copied(stream, options, earlier)
    _pipes[state()] = copy
    return copy


def _without_waiting(path: str, flags: int) -> int:
    """Open a pipe, which reads as empty unless a writer is there already."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor
