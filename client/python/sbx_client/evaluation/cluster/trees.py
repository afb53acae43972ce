"""A folder as a stream between machines. Each side hashes the bytes that it handled, and the two are compared."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._tree_pack import pack
from ..._tree_unpack import unpack
from ...ray._sockets import PIECE_BYTES


class _Writer(io.RawIOBase):
    def __init__(self, send: Callable[[bytes], object]) -> None:
        self.hash = hashlib.sha256()
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        self._send(bytes(data))
        return len(data)


class _Reader(io.RawIOBase):
    def __init__(self, receive: Callable[[], bytes]) -> None:
        self.hash = hashlib.sha256()
        self._receive = receive
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(self._receive())
            self.hash.update(self._rest)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def write(folder: Path, send: Callable[[bytes], object]) -> str:
    """Returns the stream's digest."""
    writer = _Writer(send)
    with io.BufferedWriter(writer, PIECE_BYTES) as stream:
        pack(folder, stream)
    return writer.hash.hexdigest()


def read(folder: Path, receive: Callable[[], bytes], *, any_symlink: bool = False) -> str:
    """Returns the stream's digest. Nothing outside `folder` is touched, whatever the stream holds."""
    reader = _Reader(receive)
    with io.BufferedReader(reader) as stream:
        unpack(stream, folder, any_symlink=any_symlink)
    return reader.hash.hexdigest()
