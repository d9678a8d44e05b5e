"""A file's bytes, unpacked if its content says that it is compressed."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any

from ncu_batch.model.errors import BadInput

LARGEST_UNPACKED = 4 << 30
UNPACK_FIRST = "If it is what you meant, unpack it first, or pipe it in: xz -dc FILE | ncu-batch sum -"
_HEAD = 4096
_OPENERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open, b"BZh9": bz2.open}


class Source(io.RawIOBase):
    """A stream whose first bytes can be looked at, even on a pipe. Packed data that break off just end."""

    def __init__(self, stream: Any, packed: bool = False) -> None:
        self.packed = packed
        self.broken = False
        self._stream = stream
        self._size = 0
        self.head = b""
        while len(self.head) < _HEAD and (more := self._next(_HEAD)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._next(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        return len(data)

    def _next(self, size: int) -> bytes:
        if not self.packed:
            return bytes(self._stream.read(size))
        try:
            # `read` would throw away what it had unpacked before it met the break.
            data = b"" if self.broken else bytes(self._stream.read1(size))
        except EOFError:
            self.broken, data = True, b""
        except (OSError, lzma.LZMAError, zlib.error) as error:
            # Unlike a cut, a bad checksum casts doubt on what was already unpacked.
            raise BadInput(f"its compressed data are damaged ({error}). Copy or compress the file again.") from None
        self._size += len(data)
        if self._size > LARGEST_UNPACKED:
            raise BadInput(f"it unpacks to more than {LARGEST_UNPACKED >> 30} GiB, the limit. {UNPACK_FIRST}")
        return data


def unpacked(stream: Any) -> Source:
    source = Source(stream)
    for magic, opener in _OPENERS.items():
        if source.head.startswith(magic):
            return Source(opener(io.BufferedReader(source)), packed=True)
    return source
