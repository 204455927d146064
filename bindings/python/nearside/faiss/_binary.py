"""Indexes of bit vectors."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native, _outline, _serial
from .._binary import FREE, BinaryIndex
from .._checks import INT64_MIN
from .._errors import InvalidArgumentError
from .._memory import CPU
from .._operands import Array
from .._outline import Record
from .._resources import Resources
from . import _arrays, _selectors
from ._arrays import Result, Vector
from ._flat import HNSW
from ._object import Native, Object, lacking, positive
from ._quantizers import LibraryClustering
from ._selectors import IDSelector, SearchParameters

# In a file, the size of a binary record's header, and the offsets of two of its fields.
_HEADER, _COUNT, _TRAINED_FLAG = 25, 12, 20
# From the start of a binary IVF record to its quantizer, and the size of a binary Flat record with no vectors.
_IVF_HEAD = _HEADER + 16
_EMPTY_FLAT = _HEADER + 8


def from_factory(d: int, description: str) -> _native.Handle:
    text = _checks.text(description, "description").encode()
    return _abi.make("faiss_index_binary_factory", FREE, positive(d, "d"), text)


def wrap(handle: _native.Handle) -> Any:
    kind: type[IndexBinary] = IndexBinaryIVF if _abi.is_a("IndexBinaryIVF", handle) else IndexBinaryFlat
    if not _abi.is_a(kind.__name__, handle):
        kinds: dict[str, Any] = {"IBHf": IndexBinaryHNSW, "IBMp": IndexBinaryIDMap, "IBM2": IndexBinaryIDMap2}
        kind = kinds[_outline.tag_of_binary(handle)]
    return kind.__new__(kind)._own(handle)


def from_bytes(data: bytes) -> Any:
    return wrap(_serial.read_by_environment(_serial.source_of(data), binary=True))


class IndexBinary(Object):
    """An index of vectors of `d` bits, as uint8 arrays of shape (n, d / 8), by Hamming distance."""

    _core: BinaryIndex
    _users = 0

    ntotal = Native("IndexBinary", int, ctypes.c_int64)
    d = Native("IndexBinary", int, ctypes.c_int)
    is_trained = Native("IndexBinary", bool, ctypes.c_int)
    metric_type = Native("IndexBinary", int, ctypes.c_int)
    verbose: bool = False

    def _own(self, handle: _native.Handle) -> Self:
        self._core = BinaryIndex.__new__(BinaryIndex)._take(handle, CPU, Resources.default())
        return self

    @property
    def _handle(self) -> _native.Handle:
        return self._core._handle

    def _before_change(self, name: str) -> None:
        pass

    def _ids(self) -> NDArray[np.int64]:
        return np.arange(self.ntotal, dtype=np.int64)

    def _report(self, stage: str, count: int) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: {stage} {count}/{count}", flush=True)

    def __reduce__(self) -> tuple[Callable[[bytes], "IndexBinary"], tuple[bytes]]:
        return from_bytes, (self._core.to_bytes(),)

    @property
    def code_size(self) -> int:
        return self.d // 8

    def train(self, x: Array) -> None:
        self._core.train(rows := _arrays.codes(x, self.code_size))
        self._report("training", len(rows))

    def add(self, x: Array) -> None:
        self._core.add(rows := _arrays.codes(x, self.code_size))
        self._report("adding", len(rows))

    def add_with_ids(self, x: Array, ids: Array) -> None:
        rows = _arrays.codes(x, self.code_size)
        self._core.add(rows, _arrays.ids(ids, (len(rows),)))
        self._report("adding", len(rows))

    def search(self, x: Array, k: int, *, params: SearchParameters | None = None) -> tuple[Result, Result]:
        kinds = {kind for kind in ("IVF", "HNSW") if type(self).__name__.endswith(kind)}
        options, _kept = _selectors.options_of(params, lambda: kinds, self._ids)
        found = self._core._search(_arrays.codes(x, self.code_size), k, None if params is None else options.parameters)
        return _arrays.like(x, found[0]), _arrays.like(x, found[1])

    def assign(self, x: Array, k: int = 1, labels: Result = None) -> Result:
        return _arrays.like(x, self._core.search(_arrays.codes(x, self.code_size), k)[1], labels, "labels")

    def range_search(
        self, x: Array, thresh: int, *, params: SearchParameters | None = None
    ) -> tuple[NDArray[np.uint64], NDArray[np.float32], NDArray[np.int64]]:
        if params is not None:
            lacking("params for a range search of a binary index")
        limits, distances, ids = self._core.range_search(_arrays.codes(x, self.code_size), thresh)
        return limits.view(np.uint64), distances.astype(np.float32), ids

    def reconstruct(self, key: int) -> NDArray[np.uint8]:
        return self._core.reconstruct(_checks.integer(key, "key", INT64_MIN))

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Result = None) -> Result:
        first = _checks.integer(n0, "n0", INT64_MIN)
        count = _checks.integer(self.ntotal - first if ni == -1 else ni, "ni", 0, self.ntotal)
        rows = np.empty((count, self.code_size), np.uint8)
        _abi.call("faiss_IndexBinary_reconstruct_n", self._handle, first, count, rows)
        return _arrays.like(None, rows, x, "x")

    def remove_ids(self, x: IDSelector | Array) -> int:
        return self._core.remove(_selectors.selector_of(x, self._ids))

    def reset(self) -> None:
        self._core.clear()


class IndexBinaryFlat(IndexBinary):
    use_heap: bool = True

    def __init__(self, d: int) -> None:
        self._own(from_factory(d, "BFlat"))

    @property
    def xb(self) -> Vector:
        return Vector("xb", lambda: self.reconstruct_n().ravel())


class IndexBinaryHNSW(IndexBinary):
    def __init__(self, d: int, M: int = 32) -> None:
        self._own(from_factory(d, f"BHNSW{positive(M, 'M')}"))

    def _outline(self) -> Record:
        return _outline.read_binary(self._handle)

    def _setting(self, name: str) -> int:
        return int(self._outline()[name])

    def _set(self, name: str, value: int) -> None:
        self._core._set(name, value)

    @property
    def hnsw(self) -> HNSW:
        return HNSW(self)


class IndexBinaryInsideIDMap(Object):
    """The C ABI does not lend the index inside a binary IDMap, so this has only its shape, training and settings."""

    def __init__(self, owner: "IndexBinaryIDMap") -> None:
        self._owner = _checks.instance(owner, IndexBinaryIDMap, "owner")

    d = property(lambda self: self._owner.d)
    ntotal = property(lambda self: self._owner.ntotal)
    code_size = property(lambda self: self._owner.code_size)
    is_trained = property(lambda self: self._owner.is_trained)

    def _outline(self) -> Record:
        return _outline.read_binary(self._owner._handle).layers()[1]

    def _setting(self, name: str) -> int:
        return int(self._outline()[name])

    def _set(self, name: str, value: int) -> None:
        self._owner._core._set(name, value)

    def _record(self, tag: str, name: str) -> Record:
        if (record := self._outline()).tag != tag:
            raise AttributeError(name)
        return record

    @property
    def nprobe(self) -> int:
        return int(self._record("IBwF", "nprobe")["nprobe"])

    @nprobe.setter
    def nprobe(self, value: int) -> None:
        self._set("nprobe", positive(value, "nprobe"))

    @property
    def hnsw(self) -> HNSW:
        self._record("IBHf", "hnsw")
        return HNSW(self)

    def train(self, x: Array) -> None:
        self._owner.train(x)


class IndexBinaryIDMap(IndexBinary):
    _tag = b"IBMp"

    own_fields: bool = False

    def __init__(self, index: IndexBinary) -> None:
        """`index` must be empty. It moves into this one, and its object becomes an IndexBinaryInsideIDMap."""
        if _checks.instance(index, IndexBinary, "index").ntotal > 0:
            raise InvalidArgumentError(f"index has {index.ntotal} vectors; it must be empty")
        if index._users or type(index) not in (IndexBinaryFlat, IndexBinaryIVF, IndexBinaryHNSW):
            lacking("a binary IDMap around a quantizer, a GpuIndexBinaryFlat or another IDMap")
        # The C ABI has no such constructor. In a file an IDMap is its index's header, that index, and the ids.
        inner = index._core.to_bytes()
        file = self._tag + inner[len(self._tag) : _HEADER] + inner + bytes(8)
        self._own(_serial.read_by_environment(_serial.source_of(file), binary=True))
        if isinstance(index, IndexBinaryIVF) and index.max_codes > 0:  # No file keeps it.
            self._core._set("max_codes", index.max_codes)
        moved: Any = index
        moved.__class__, moved.__dict__ = IndexBinaryInsideIDMap, {"_owner": self}

    def _ids(self) -> NDArray[np.int64]:
        file = self._core.to_bytes()
        count = int.from_bytes(file[_COUNT : _COUNT + 8], "little")
        return np.frombuffer(file[len(file) - 8 * count :], np.int64)

    @property
    def id_map(self) -> Vector:
        return Vector("id_map of a binary index", self._ids)

    @property
    def index(self) -> IndexBinaryInsideIDMap:
        return IndexBinaryInsideIDMap(self)


class IndexBinaryIDMap2(IndexBinaryIDMap):
    _tag = b"IBM2"


class IndexBinaryIVF(IndexBinary):
    _quantizer: IndexBinary

    own_fields: bool = False
    nlist = Native("IndexBinaryIVF", int, ctypes.c_size_t)
    nprobe = Native("IndexBinaryIVF", int, ctypes.c_size_t, least=1)
    max_codes = Native("IndexBinaryIVF", int, ctypes.c_size_t, least=0)
    use_heap: bool = True
    per_invlist_search: bool = False

    def __init__(self, quantizer: IndexBinary, d: int, nlist: int) -> None:
        # The C ABI has no such constructor. So the quantizer is put into the file of an index from the factory.
        if _checks.instance(quantizer, IndexBinaryFlat, "quantizer").d != d:
            raise InvalidArgumentError(f"the quantizer has d = {quantizer.d}; it must have d = {d}")
        file = bytearray(_serial.to_bytes(from_factory(d, f"BIVF{positive(nlist, 'nlist')}"), binary=True))
        file[_TRAINED_FLAG] = quantizer.ntotal == nlist
        file[_IVF_HEAD : _IVF_HEAD + _EMPTY_FLAT] = quantizer._core.to_bytes()
        self._own(_serial.read_by_environment(_serial.source_of(bytes(file)), binary=True))
        if quantizer._users == 0:
            self._quantizer = quantizer._own(self._quantizer._handle)
            quantizer._users = 1

    def _own(self, handle: _native.Handle) -> Self:
        _abi.run("faiss_IndexBinaryIVF_set_own_fields", handle, 0)
        self._quantizer = wrap(_abi.adopt(_abi.value(ctypes.c_void_p, "faiss_IndexBinaryIVF_quantizer", handle), FREE))
        self._quantizer._users = 1
        return super()._own(handle)

    def _ids(self) -> NDArray[np.int64]:
        lacking("selectors written in Python for a binary IVF index")

    @functools.cached_property
    def cp(self) -> LibraryClustering:
        return LibraryClustering()

    @property
    def quantizer(self) -> Any:
        return self._quantizer

    def get_list_size(self, list_no: int) -> int:
        number = _checks.integer(list_no, "list_no", 0, self.nlist - 1)
        return int(_abi.value(ctypes.c_size_t, "faiss_IndexBinaryIVF_get_list_size", self._handle, number))

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        _abi.call("faiss_IndexBinaryIVF_make_direct_map", self._handle, bool(new_maintain_direct_map))

    def set_direct_map_type(self, type: int) -> None:
        self.make_direct_map(_checks.integer(type, "type", 0, 2) != 0)

    def merge_from(self, other: "IndexBinaryIVF", add_id: int = 0) -> None:
        source = _checks.instance(other, IndexBinaryIVF, "other")._handle
        _abi.call("faiss_IndexBinaryIVF_merge_from", self._handle, source, _checks.integer(add_id, "add_id", INT64_MIN))
