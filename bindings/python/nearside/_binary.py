"""Indexes of bit vectors."""

import ctypes
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from . import _abi, _checks, _host, _native, _outline, _placement, _serial, _vectors
from ._checks import INT32_MAX, INT64_MIN, Bytes, Path
from ._errors import InvalidArgumentError, NoDeviceError, UnsupportedError
from ._memory import CPU
from ._operands import Array, describe
from ._options import MOST_K
from ._placement import Device
from ._resources import Resources, or_default
from ._selectors import Selector

FREE = "faiss_IndexBinary_free"


class BinaryIndex:
    """An index of vectors of `bits` bits, by Hamming distance: "BFlat", "BIVF<n>" or "BHNSW<M>", perhaps in an IDMap.

    Vectors are uint8 arrays of shape (n, bits / 8), as `numpy.packbits` gives them. They pass through the host. Any
    thread may call, and each method is like its namesake in `Index`.
    """

    def __init__(
        self, bits: int, description: str = "BFlat", *, device: Device = "auto", resources: Resources | None = None
    ) -> None:
        if _checks.integer(bits, "bits", 8, 65_536) % 8 != 0:
            raise InvalidArgumentError(f"bits is {bits}; it must be a multiple of 8")
        text = _checks.text(description, "description").encode()
        self._place(_abi.make("faiss_index_binary_factory", FREE, int(bits), text), device, resources)

    def _place(self, source: _native.Handle, device: Device, resources: Resources | None) -> Self:
        resources, number = or_default(resources), _placement.number_of(device)
        # No function tells the device of a binary index, so "auto" is decided here.
        gpu = 0 if number == _placement.AUTO else number
        try:
            handle = _abi.make("nearside_binary_index_copy", FREE, source, gpu, resources._handle)
        except (NoDeviceError, UnsupportedError):
            if number != _placement.AUTO:
                raise
            return self._place(source, "cpu", resources)
        return self._take(handle, gpu, resources)

    def _take(self, handle: _native.Handle, device: int, resources: Resources) -> Self:
        self._handle, self._device, self._resources = handle, device, resources
        self._bits: int = _abi.value(ctypes.c_int, "faiss_IndexBinary_d", handle)
        return self

    @classmethod
    def load(cls, path: Path, *, device: Device = "auto", resources: Resources | None = None) -> Self:
        handle = _abi.take("faiss_read_index_binary_fname", FREE, _checks.path(path), 0)
        return cls.__new__(cls)._place(handle, device, resources)

    @classmethod
    def from_bytes(cls, data: Bytes, *, device: Device = "auto", resources: Resources | None = None) -> Self:
        handle = _serial.read_by_environment(_serial.source_of(_checks.raw_bytes(data, "data")), binary=True)
        return cls.__new__(cls)._place(handle, device, resources)

    @property
    def bits(self) -> int:
        return self._bits

    @property
    def description(self) -> str:
        return _outline.binary_description(_outline.read_binary(self._handle))

    @property
    def device(self) -> int | Literal["cpu"]:
        return "cpu" if self._device == CPU else self._device

    @property
    def is_trained(self) -> bool:
        return bool(_abi.value(ctypes.c_int, "faiss_IndexBinary_is_trained", self._handle))

    def __len__(self) -> int:
        return int(_abi.value(ctypes.c_int64, "faiss_IndexBinary_ntotal", self._handle))

    def __repr__(self) -> str:
        return f"<nearside.BinaryIndex len={len(self)} bits={self.bits} device={self.device!r}>"

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[bytes, Device]]:
        return self._unpickle, (self.to_bytes(), self.device)

    @classmethod
    def _unpickle(cls, data: bytes, device: Device) -> Self:
        return cls.from_bytes(data, device=_placement.after_unpickling(device))

    def train(self, vectors: Array) -> None:
        rows = self._rows(vectors, "vectors")
        _abi.call("faiss_IndexBinary_train", self._handle, len(rows), rows)

    def add(self, vectors: Array, ids: Array | None = None) -> None:
        """Appends vectors. An IDMap needs `ids`, and an IVF index takes them."""
        rows = self._rows(vectors, "vectors")
        if ids is None:
            _abi.call("faiss_IndexBinary_add", self._handle, len(rows), rows)
        else:
            labels = _vectors.id_array(ids, self._resources, len(rows))
            _abi.call("faiss_IndexBinary_add_with_ids", self._handle, len(rows), rows, labels)

    def remove(self, ids: Selector | Array) -> int:
        selector = ids if isinstance(ids, Selector) else Selector.ids(ids)
        return int(_abi.fetch(ctypes.c_size_t, "faiss_IndexBinary_remove_ids", self._handle, selector._handle))

    def clear(self) -> None:
        _abi.call("faiss_IndexBinary_reset", self._handle)

    def search(
        self, queries: Array, k: int, *, where: Selector | None = None, nprobe: int | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Returns the distances and ids of each query's `k` nearest vectors. Id -1 pads a row."""
        selector = None if where is None else _checks.instance(where, Selector, "where")._handle
        probes = 0 if nprobe is None else _checks.integer(nprobe, "nprobe", 1)
        return self._search(self._rows(queries, "queries"), k, _native.parameters_new(selector, probes))

    def _search(
        self, rows: NDArray[np.uint8], k: int, parameters: _native.Handle | None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        shape = len(rows), _checks.integer(k, "k", 1, MOST_K)
        distances, ids = np.empty(shape, np.int32), np.empty(shape, np.int64)
        name = "faiss_IndexBinary_search_with_params"
        _abi.call(name, self._handle, len(rows), rows, shape[1], parameters, distances, ids)
        return distances, ids

    def range_search(
        self, queries: Array, radius: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
        """Finds each vector that differs in fewer than `radius` bits. Returns (limits, distances, ids)."""
        rows, bound = self._rows(queries, "queries"), _checks.integer(radius, "radius", 0, INT32_MAX)
        limits, distances, ids = _abi.range_search("faiss_IndexBinary_range_search", self._handle, rows, bound)
        return limits, distances.astype(np.int32), ids

    def reconstruct(self, ids: int | Array) -> NDArray[np.uint8]:
        if isinstance(ids, int | np.integer):
            return self.reconstruct([_checks.integer(ids, "id", INT64_MIN)]).reshape(-1)
        labels = _vectors.id_array(ids, self._resources)
        rows = np.empty((len(labels), self._bits // 8), np.uint8)
        for label, row in zip(labels.tolist(), rows, strict=True):
            _abi.call("faiss_IndexBinary_reconstruct", self._handle, label, row)
        return rows

    def set_nprobe(self, nprobe: int) -> None:
        self._set("nprobe", _checks.integer(nprobe, "nprobe", 1))

    def set_ef_search(self, ef_search: int) -> None:
        self._set("efSearch", _checks.integer(ef_search, "ef_search", 1, INT32_MAX))

    def _set(self, name: str, value: int) -> None:
        space = _abi.make("faiss_ParameterSpace_new", "faiss_ParameterSpace_free")
        _abi.call("faiss_ParameterSpace_set_index_parameters_binary", space, self._handle, f"{name}={value}".encode())

    def copy(self, *, device: Device | None = None, resources: Resources | None = None) -> Self:
        where = self.device if device is None else device
        return self.__new__(type(self))._place(self._handle, where, self._resources if resources is None else resources)

    def save(self, path: Path) -> None:
        _abi.call("faiss_write_index_binary_fname", self._handle, _checks.path(path))

    def to_bytes(self) -> bytes:
        return _serial.to_bytes(self._handle, binary=True)

    def _rows(self, array: Array, name: str) -> NDArray[np.uint8]:
        operand = describe(array, self._resources, name)
        if operand.dtype != np.uint8:
            raise TypeError(f"{name} must hold uint8, as numpy.packbits gives, not {operand.dtype}")
        if operand.shape[1:] != (self._bits // 8,):
            raise InvalidArgumentError(f"{name} has shape {operand.shape}; it must be (n, {self._bits // 8})")
        rows: NDArray[Any] = _host.view_or_copy(operand, self._resources)
        return np.ascontiguousarray(rows)
