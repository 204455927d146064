"""Indexes to and from bytes, in Faiss's format."""

import ctypes
import io
from collections.abc import Callable
from typing import TypeAlias

from . import _abi, _native
from ._errors import FileError

Sink: TypeAlias = Callable[[memoryview], object]
Source: TypeAlias = Callable[[int], bytes | memoryview]

_FREAD = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_READ = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class _Relay:
    """Carries an exception of a callback across the C call, which it fails by moving no bytes."""

    def __init__(self, move: Callable[[int, int], int]) -> None:
        self._move = move
        self._raised: BaseException | None = None

    def __call__(self, address: int, nbytes: int) -> int:
        try:
            return self._move(address, nbytes) if self._raised is None else 0
        except BaseException as error:  # noqa: BLE001
            self._raised = error
            return 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        raised, self._raised = self._raised, None
        if raised is not None:
            raise raised from None


def _view(address: int, nbytes: int) -> memoryview:
    return memoryview((ctypes.c_char * nbytes).from_address(address)).cast("B")


def write(index: _native.Handle, sink: Sink, *, binary: bool = False) -> None:
    """Gives `sink` each piece of the file in turn. It must not keep the view, nor anything that refers to it."""

    def put(address: int, nbytes: int) -> int:
        with _view(address, nbytes) as piece:
            sink(piece)
        return nbytes

    relay = _Relay(put)
    callback = _FREAD(lambda address, _, nbytes: relay(address, nbytes))
    writer = _abi.make("faiss_CustomIOWriter_new", "faiss_CustomIOWriter_free", callback)
    with relay:
        _abi.call("faiss_write_index_binary_custom" if binary else "faiss_write_index_custom", index, writer, 0)


def to_bytes(index: _native.Handle, *, binary: bool = False) -> bytes:
    stream = io.BytesIO()
    write(index, stream.write, binary=binary)
    return stream.getvalue()


def source_of(data: bytes | memoryview) -> Source:
    rest = memoryview(data).cast("B")

    def take(nbytes: int) -> memoryview:
        nonlocal rest
        piece, rest = rest[:nbytes], rest[nbytes:]
        return piece

    return take


def _filling(source: Source) -> _Relay:
    def fill(address: int, nbytes: int) -> int:
        piece = memoryview(source(nbytes)).cast("B")
        if len(piece) > nbytes:
            raise FileError(f"a read of {nbytes} bytes gave {len(piece)}")
        _view(address, nbytes)[: len(piece)] = piece
        return len(piece)

    return _Relay(fill)


def read(source: Source, device: int, resources: _native.Handle) -> _native.Handle:
    relay = _filling(source)
    callback = _READ(lambda _, address, nbytes: relay(address, nbytes))
    with relay:
        return _abi.make("nearside_index_read", "faiss_Index_free", callback, None, device, resources, None)


def read_by_environment(source: Source, *, binary: bool = False) -> _native.Handle:
    """Reads an index to the device that NEARSIDE_DEVICE names."""
    relay = _filling(source)
    callback = _FREAD(lambda address, _, nbytes: relay(address, nbytes))
    reader = _abi.make("faiss_CustomIOReader_new", "faiss_CustomIOReader_free", callback)
    with relay:
        if binary:
            return _abi.take("faiss_read_index_binary_custom", "faiss_IndexBinary_free", reader, 0)
        return _abi.take("faiss_read_index_custom", "faiss_Index_free", reader, 0)
