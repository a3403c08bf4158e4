"""Files of text, as plain UTF-8 that polars can scan."""

import importlib
import io
import lzma
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from scoresweep.errors import InputError
from scoresweep.options import Options
from scoresweep.sources.paths import File, spool

# polars unpacks the first two by itself.
_GZIP, _ZSTD, _ZIP = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_MODULES = {_GZIP: "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


def as_utf8(file: File, options: Options) -> File:
    """`file` itself if polars can scan it, and otherwise an unpacked and decoded copy."""
    encoding = options.encoding or "utf-8"
    is_utf8 = encoding.lower().replace("_", "-") in ("utf-8", "utf8", "utf-8-sig")
    if file.is_remote:
        if not is_utf8:
            raise InputError(f"`encoding` applies to local files only. Download {file.name} first.")
        return file
    start = file.start(4096)
    is_packed = start.startswith((*_MODULES, _ZSTD, _ZIP))
    ends_lines_with_cr = not is_packed and b"\r" in start[:-1] and b"\n" not in start
    if is_utf8 and not ends_lines_with_cr and (not is_packed or start.startswith((_GZIP, _ZSTD))):
        return file
    try:
        with _open(file) as raw, io.TextIOWrapper(_unpacked(raw, start, file), encoding) as text:
            return replace(file, source=spool(text, options))
    except LookupError:
        raise InputError(f"There is no `encoding` {encoding!r}. Try cp1252 or utf-16.") from None
    except UnicodeError:
        raise wrong_encoding(file.name, encoding) from None
    except (zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        raise InputError(f"Cannot unpack {file.name}: {error}. It may be cut short.") from None


def wrong_encoding(origin: str, encoding: str = "UTF-8") -> InputError:
    """The error for bytes that are not text in the expected encoding."""
    return InputError(
        f"{origin} is not {encoding} text. Name its encoding, such as --encoding cp1252 for a CSV "
        'from Excel on Windows or --encoding utf-16 for its "Unicode text".'
    )


def _open(file: File) -> IO[bytes]:
    if isinstance(file.source, str):
        return Path(file.source).open("rb")
    return open(file.source.fileno(), "rb", closefd=False)


def _unpacked(raw: IO[bytes], start: bytes, file: File) -> Any:
    if start.startswith(_ZIP):
        archive = zipfile.ZipFile(raw)
        members = [name for name in archive.namelist() if name[-1] != "/" and name[0] not in "._"]
        if len(members) != 1:
            raise InputError(f"{file.name} holds {len(members)} files. Unpack it first.")
        return archive.open(members[0])
    if start.startswith(_ZSTD):
        import pyarrow as pa

        return pa.CompressedInputStream(raw, "zstd")
    module = next((name for magic, name in _MODULES.items() if start.startswith(magic)), None)
    return importlib.import_module(module).open(raw) if module else raw
