"""Files, bytes and strings as a `Source`: UTF-8, with no byte order mark and "\\n" for line ends."""

from __future__ import annotations

import io
import os
from typing import Final

from tirc.errors import Source, TircError, cannot

MAX_SOURCE_BYTES: Final = 16 << 20


def read_source(path: str | os.PathLike[str]) -> Source:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise cannot("read", str(path), error) from None
    return decode_source(str(path), data)


def decode_source(name: str, data: bytes) -> Source:
    if len(data) > MAX_SOURCE_BYTES:
        raise TircError(
            f"{name} is larger than {MAX_SOURCE_BYTES >> 20} MiB, the most that tirc reads",
            hint="pass large constants as buffers, or split the module",
        )
    try:
        return Source(name, io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TircError(
            f"{name} is not UTF-8 text: line {line} has the byte 0x{error.object[error.start]:02x}",
            hint="save the file as UTF-8",
        ) from None


def as_source(source: Source | str, name: str = "<text>") -> Source:
    """A string is the text itself, and is called `name` in diagnostics."""
    if isinstance(source, Source):
        return source
    return decode_source(name, source.encode(errors="surrogatepass"))
