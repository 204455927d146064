"""Making indexes: from descriptions, files, bytes and other indexes."""

import io
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _serial
from .._checks import Path
from .._errors import FileError, InvalidArgumentError
from . import _arrays, _binary, _constants, _index, _transforms
from ._arrays import Vector
from ._binary import IndexBinary
from ._constants import METRIC_L2
from ._index import Index
from ._ivf import IndexIVF
from ._object import Object, lacking, positive, public
from ._transforms import VectorTransform
from ._wrappers import IndexIDMap, IndexPreTransform, IndexRefine, IndexRefineFlat

T = TypeVar("T")

_HARMLESS_FLAGS = (
    _constants.IO_FLAG_READ_ONLY
    | _constants.IO_FLAG_ONDISK_SAME_DIR
    | _constants.IO_FLAG_SKIP_PRECOMPUTE_TABLE
    | _constants.IO_FLAG_MMAP_IFC
)


class IOWriter(Object):
    def _write(self, piece: memoryview) -> None:
        raise TypeError("IOWriter is abstract")

    def _flush(self) -> None:
        pass


class IOReader(Object):
    def _read(self, nbytes: int) -> bytes | memoryview:
        raise TypeError("IOReader is abstract")


class PyCallbackIOWriter(IOWriter):
    """Calls `callback` with bytes, at most `bs` at a time."""

    def __init__(self, callback: Callable[[bytes], object], bs: int = 1 << 20) -> None:
        self._callback, self._block = callback, positive(bs, "bs")

    def _write(self, piece: memoryview) -> None:
        for start in range(0, len(piece), self._block):
            self._callback(bytes(piece[start : start + self._block]))


class PyCallbackIOReader(IOReader):
    """Calls `callback` with a number of bytes, at most `bs`. It returns that many or fewer, and none at the end."""

    def __init__(self, callback: Callable[[int], bytes], bs: int = 1 << 20) -> None:
        self._callback, self._block = callback, positive(bs, "bs")

    def _read(self, nbytes: int) -> bytes:
        return _checks.raw_bytes(self._callback(min(nbytes, self._block)), "the result of the read callback")


class BufferedIOWriter(IOWriter):
    def __init__(self, writer: IOWriter, bsz: int = 1 << 20) -> None:
        self._writer, self._size = _checks.instance(writer, IOWriter, "writer"), positive(bsz, "bsz")
        self._pending = bytearray()

    def _write(self, piece: memoryview) -> None:
        self._pending += piece
        if len(self._pending) >= self._size:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self._writer._write(memoryview(pending))
        self._writer._flush()


class BufferedIOReader(IOReader):
    def __init__(self, reader: IOReader, bsz: int = 1 << 20) -> None:
        self._reader, self._size = _checks.instance(reader, IOReader, "reader"), positive(bsz, "bsz")
        self._rest = memoryview(b"")

    def _read(self, nbytes: int) -> memoryview:
        rest = self._rest or memoryview(self._reader._read(self._size))
        self._rest = rest[nbytes:]
        return rest[:nbytes]


class VectorIOWriter(IOWriter):
    def __init__(self) -> None:
        self._stream = io.BytesIO()

    def _write(self, piece: memoryview) -> None:
        self._stream.write(piece)

    @property
    def data(self) -> Vector:
        return Vector("VectorIOWriter.data", lambda: np.frombuffer(self._stream.getvalue(), np.uint8))


class VectorIOReader(IOReader):
    rp: int = 0

    def __init__(self) -> None:
        self._data = _arrays.own_vector("data", np.uint8)

    def _read(self, nbytes: int) -> memoryview:
        piece = self._data._read()[self.rp : self.rp + nbytes]
        self.rp += len(piece)
        return piece.data

    @property
    def data(self) -> Vector:
        return self._data

    @data.setter
    def data(self, data: Vector) -> None:
        _arrays.copy_array_to_vector(_arrays.vector_to_array(data), self._data)


def _open(name: Path, mode: str) -> io.FileIO:
    try:
        return io.FileIO(_checks.path(name), mode)
    except OSError as error:
        raise FileError(f"could not open {name!r}: {error.strerror}") from None


class _File:
    _file: io.FileIO

    def __del__(self) -> None:
        if "_file" in self.__dict__:
            self._file.close()


class FileIOWriter(IOWriter, _File):
    def __init__(self, fname: Path) -> None:
        self._file = _open(fname, "w")

    def _write(self, piece: memoryview) -> None:
        done = 0
        while done < len(piece):
            done += self._file.write(piece[done:])


class FileIOReader(IOReader, _File):
    def __init__(self, fname: Path) -> None:
        self._file = _open(fname, "r")

    def _read(self, nbytes: int) -> bytes:
        return self._file.read(nbytes)


def _check_flags(io_flags: int) -> None:
    flags = _checks.integer(io_flags, "io_flags")
    if flags & _constants.IO_FLAG_MMAP == _constants.IO_FLAG_MMAP:
        flags ^= _constants.IO_FLAG_MMAP
    if flags & ~_HARMLESS_FLAGS:
        lacking(f"the io_flags {flags & ~_HARMLESS_FLAGS:#x}")


def _source(data: NDArray[np.uint8] | bytes) -> _serial.Source:
    if isinstance(data, np.ndarray):
        if data.dtype != np.uint8 or data.ndim != 1:
            raise TypeError(
                f"data must be bytes or a vector of uint8; it has shape {data.shape} and holds {data.dtype}"
            )
        return _serial.source_of(np.ascontiguousarray(data).data)
    return _serial.source_of(_checks.raw_bytes(data, "data"))


def _serialize(index: Index | IndexBinary) -> NDArray[np.uint8]:
    data = bytearray()
    _serial.write(index._handle, data.extend, binary=isinstance(index, IndexBinary))
    return np.frombuffer(data, np.uint8)


def _write(index: Index | IndexBinary, writer: IOWriter) -> None:
    _serial.write(index._handle, writer._write, binary=isinstance(index, IndexBinary))
    writer._flush()


@public
def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Any:
    """An index of the class that the description names. Spaces in it are ignored."""
    text = _checks.text(description, "description").replace(" ", "")
    index, parts = _index.wrap(_index.from_factory(d, text, metric)), text.split(",")
    base = [part for part in parts if part not in ("IDMap", "IDMap2")]
    if base[-1] not in ("RFlat", "Refine(Flat)"):
        return index
    # Only an RFlat index that is put together here has an object for its base.
    refined = IndexRefineFlat(index_factory(d, ",".join(base[:-1]), metric))
    return type(index)(refined) if isinstance(index, IndexIDMap) else refined


@public
def index_binary_factory(d: int, description: str) -> Any:
    return _binary.wrap(_binary.from_factory(d, description))


@public
def write_index(index: Index, f: Path | IOWriter, io_flags: int = 0) -> None:
    _checks.instance(index, Index, "index")
    _check_flags(io_flags)
    if isinstance(f, IOWriter):
        _write(index, f)
    else:
        index._core.save(f)


@public
def write_index_binary(index: IndexBinary, f: Path | IOWriter) -> None:
    _checks.instance(index, IndexBinary, "index")
    if isinstance(f, IOWriter):
        _write(index, f)
    else:
        index._core.save(f)


@public
def read_index(f: Path | IOReader, io_flags: int = 0) -> Any:
    _check_flags(io_flags)
    if isinstance(f, IOReader):
        return _index.wrap(_serial.read_by_environment(f._read))
    return _index.wrap(_abi.take("faiss_read_index_fname", _index.FREE, _checks.path(f), int(io_flags)))


@public
def read_index_binary(f: Path | IOReader, io_flags: int = 0) -> Any:
    _check_flags(io_flags)
    if isinstance(f, IOReader):
        return _binary.wrap(_serial.read_by_environment(f._read, binary=True))
    return _binary.wrap(_abi.take("faiss_read_index_binary_fname", "faiss_IndexBinary_free", _checks.path(f), 0))


@public
def serialize_index(index: Index, io_flags: int = 0) -> NDArray[np.uint8]:
    _check_flags(io_flags)
    return _serialize(_checks.instance(index, Index, "index"))


@public
def serialize_index_binary(index: IndexBinary) -> NDArray[np.uint8]:
    return _serialize(_checks.instance(index, IndexBinary, "index"))


@public
def deserialize_index(data: NDArray[np.uint8] | bytes, io_flags: int = 0) -> Any:
    _check_flags(io_flags)
    return _index.wrap(_serial.read_by_environment(_source(data)))


@public
def deserialize_index_binary(data: NDArray[np.uint8] | bytes) -> Any:
    return _binary.wrap(_serial.read_by_environment(_source(data), binary=True))


@public
def write_VectorTransform(vt: VectorTransform, f: Path | IOWriter) -> None:
    data = _checks.instance(vt, VectorTransform, "vt")._record().data
    writer = f if isinstance(f, IOWriter) else FileIOWriter(f)
    writer._write(memoryview(data))
    writer._flush()


@public
def read_VectorTransform(f: Path | IOReader) -> Any:
    """A reader is read to its end."""
    reader = f if isinstance(f, IOReader) else FileIOReader(f)
    return _transforms.from_bytes(b"".join(iter(lambda: bytes(reader._read(1 << 20)), b"")))


@public
def clone_index(index: Index) -> Any:
    handle = _abi.take("faiss_clone_index", _index.FREE, _checks.instance(index, Index, "index")._handle)
    return _index.wrap(handle, as_gpu=hasattr(index, "getDevice"))._copied_from(index)


@public
def clone_binary_index(index: IndexBinary) -> Any:
    source = _checks.instance(index, IndexBinary, "index")._handle
    return _binary.wrap(_abi.take("faiss_clone_index_binary", "faiss_IndexBinary_free", source))


def downcast_index(index: Any) -> Any:
    """Every object already has its most specific class."""
    return index


@public
def try_extract_index_ivf(index: Index) -> IndexIVF | None:
    _checks.instance(index, Index, "index")
    while isinstance(index, IndexIDMap | IndexPreTransform | IndexRefine) and "IVF" in index._kinds():
        index = index.base_index if isinstance(index, IndexRefine) else index.index
    return index if isinstance(index, IndexIVF) else None


@public
def extract_index_ivf(index: Index) -> IndexIVF:
    if (found := try_extract_index_ivf(index)) is None:
        raise InvalidArgumentError("index is no IVF index, and wraps none")
    return found


@public
def merge_into(index0: Index, index1: Index, shift_ids: bool) -> None:
    _checks.instance(index0, Index, "index0").merge_from(index1, index0.ntotal if shift_ids else 0)
