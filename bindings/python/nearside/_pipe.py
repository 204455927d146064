"""Bounded queues of packets, which kernels write and read."""

import ctypes
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _checks, _host, _memory, _native, _options, _structs
from ._dtypes import DType
from ._errors import InvalidArgumentError
from ._index import Index
from ._kernels import KernelArgument
from ._operands import Array, Operand, describe, from_numpy
from ._resources import Resources, or_default
from ._vectors import ELEMENTS
from ._work import Work


def _vector_in(packet: DType) -> tuple[DType, bool]:
    """The type of the vector in a packet, and whether an id follows it."""
    fields = [field[:2] for field in (packet.fields or {}).values()]
    has_id = len(fields) == 2 and fields[0][1] == 0 and fields[1] == (np.dtype(np.int64), packet.itemsize - 8)
    vector = fields[0][0] if has_id else packet
    if vector.base not in ELEMENTS:
        raise TypeError(
            f"the packets are {packet}; an index takes vectors of float32, float16, int8 or uint8, or aligned structs "
            "of such a vector and then an int64"
        )
    return vector, has_id


class Pipe(KernelArgument):
    """A queue of up to `capacity` packets on a GPU. A kernel takes it as the nearside::Pipe of <nearside/pipe.cuh>.

    `packet` is a dtype, such as `(numpy.float32, 128)` or a structured one. The methods wait for the kernels that were
    given the pipe, and are complete on return. One that fails leaves the packets in the pipe.
    """

    def __init__(
        self, packet: DTypeLike, capacity: int, *, device: int = 0, resources: Resources | None = None
    ) -> None:
        self._packet = np.dtype(packet)
        if self._packet.hasobject:
            raise TypeError("a packet cannot hold Python objects")
        self._capacity = _checks.integer(capacity, "capacity")
        resources, device = or_default(resources), _checks.gpu(device)
        sizes = self._packet.itemsize, self._capacity
        handle = _memory.with_room(
            lambda: _abi.make("nearside_pipe_new", "nearside_pipe_free", resources._handle, device, *sizes)
        )
        value = _structs.argument_bytes("nearside_pipe_argument", handle)
        super().__init__(handle, value, _memory.placeholder(resources, device))

    @property
    def packet(self) -> DType:
        return self._packet

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def device(self) -> int:
        return self._memory.device

    def __repr__(self) -> str:
        return f"<nearside.Pipe packet={self._packet} capacity={self._capacity} device={self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pipe cannot be pickled")

    def count(self) -> int:
        """The number of packets that it holds."""
        return self._call("nearside_pipe_count", None)

    def write(self, packets: Array) -> int:
        """Appends an array's first axis, or as much as fits, and returns how many packets that was."""
        resources, packet = self._memory.resources, self._packet
        operand = describe(packets, resources, "packets")
        if operand.dtype != packet.base:
            raise TypeError(f"packets has {operand.dtype}; the pipe's have {packet.base}")
        if not operand.shape or operand.shape[1:] != packet.shape:
            raise InvalidArgumentError(f"packets has shape {operand.shape}; each packet must have {packet.shape}")
        if not operand.is_contiguous():
            if operand.on_gpu:
                raise InvalidArgumentError("packets is not contiguous in C order")
            operand = from_numpy(np.ascontiguousarray(_host.view(operand, resources)))
        with self._work(operand) as work:
            return self._call("nearside_pipe_write", operand.address, operand.shape[0], _structs.order_on(work.stream))

    def read(self, most: int | None = None) -> NDArray[Any]:
        """Removes the oldest `most` packets, or all, and returns them. There may be fewer, or none."""
        packets = np.empty(self._available(most), self._packet)
        return packets[: self._call("nearside_pipe_read", packets, len(packets), None)]

    def add_to(self, index: Index, most: int | None = None, *, timeout: float | None = None) -> int:
        """Drains the oldest `most` packets, or all, into an index as one change, and returns how many.

        A packet is a vector, or an aligned struct of a vector and then its int64 id.
        """
        options, _ = self._options(index, timeout)
        limit = self._capacity if most is None else _checks.integer(most, "most")
        with index._changing():
            return _native.pipe_add(self._handle, index._handle, limit, options)

    def search(
        self, index: Index, k: int, most: int | None = None, *, timeout: float | None = None
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64] | None]:
        """Likewise into a search. Returns its distances and ids, and the packets' own ids if they have any."""
        options, has_id = self._options(index, timeout)
        k, rows = _checks.integer(k, "k", 1, _options.MOST_K), self._available(most)
        distances, labels, ids = (
            np.empty((rows, k), np.float32),
            np.empty((rows, k), np.int64),
            np.empty(rows, np.int64),
        )
        outputs = distances.ctypes.data, labels.ctypes.data, ids.ctypes.data if has_id else 0
        count = _native.pipe_search(self._handle, index._handle, rows, k, *outputs, options)
        return distances[:count], labels[:count], ids[:count] if has_id else None

    def _available(self, most: int | None) -> int:
        return min(self._capacity if most is None else _checks.integer(most, "most"), self.count())

    def _options(self, index: Index, timeout: float | None) -> tuple[_native.Options, bool]:
        vector, has_id = _vector_in(self._packet)
        if (dim := vector.itemsize // vector.base.itemsize) != _checks.instance(index, Index, "index").dim:
            raise InvalidArgumentError(f"the packets' vectors have {dim} dimensions, and the index's {index.dim}")
        options = _options.plain(timeout)
        options.element = ELEMENTS[vector.base]
        return options, has_id

    def _work(self, operand: Operand) -> Work:
        return Work(self._memory.resources, self.device, None, [operand])

    def _call(self, function: str, *arguments: _abi.Argument) -> int:
        return int(_abi.fetch(ctypes.c_size_t, function, self._handle, *arguments))
