"""A buffer as a binary file."""

import io
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _checks
from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._buffer import Buffer


class BufferFile(io.RawIOBase):
    def __init__(self, data: "Buffer") -> None:
        self._data: Buffer | None = data
        self._position = 0
        self._lock = threading.Lock()

    def _open_data(self) -> "Buffer":
        if (data := self._data) is None:
            raise ValueError("I/O operation on closed file")
        return data

    def close(self) -> None:
        self._data = None
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def writable(self) -> bool:
        return not self._open_data().readonly

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = len(self._open_data())
        with self._lock:
            start = (0, self._position, size)[_checks.integer(whence, "whence", io.SEEK_SET, io.SEEK_END)]
            self._position = _checks.integer(start + offset, "the position", 0, size)
            return self._position

    def readinto(self, target: Any, /) -> int:
        room = np.frombuffer(target, np.uint8)
        with self._lock:
            part = self._open_data()[self._position : self._position + len(room)]
            part.copy_to(room[: len(part)])
            self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        return self.read(len(self._open_data()) - self._position) or b""

    def write(self, source: Any, /) -> int:
        given = np.frombuffer(source, np.uint8)
        with self._lock:
            part = self._open_data()[self._position : self._position + len(given)]
            if len(part) < len(given):
                raise InvalidArgumentError(
                    f"a write of {len(given)} bytes at {self._position} has room for {len(part)}"
                )
            part.copy_from(given)
            self._position += len(part)
        return len(part)
