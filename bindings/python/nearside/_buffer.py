"""Typed, contiguous arrays of device, pinned, managed or ordinary memory."""

import io
import math
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _checks, _dtypes, _exports, _host, _memory, _native, _streams
from ._dtypes import DType
from ._errors import InvalidArgumentError
from ._events import Event
from ._file import BufferFile
from ._memory import CPU, KINDS, Kind, Memory
from ._operands import DL_CPU, Array, Described, Operand, dense_strides, describe, from_numpy
from ._resources import Resources, or_default
from ._share import Share
from ._streams import Stream
from ._work import Work, wait_for

_MOST_AXES = 32


def _shape(shape: int | Sequence[int], dtype: DType, least: int = 0) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, Sequence) else [shape]
    checked = tuple(_checks.integer(length, "a length in shape", least) for length in lengths)
    _checks.integer(len(checked), "the number of axes", 0, _MOST_AXES)
    _checks.integer(math.prod(max(length, 1) for length in checked) * dtype.itemsize, "the size in bytes")
    return checked


class Buffer(Described):
    """An array in C order, which is not cleared. Its memory lives for as long as any view or export of it.

    With `stream`, its operations go on that stream, and device memory comes from a pool with no wait. Without, they go
    on CUDA's legacy default stream. An operation that is given a stream is only queued; any other is complete on
    return. Either way it follows the earlier operations on the same memory.
    """

    _memory: Memory
    _offset: int
    _shape: tuple[int, ...]
    _dtype: DType

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.uint8,
        *,
        kind: Kind = "device",
        device: int = 0,
        stream: Stream | None = None,
        resources: Resources | None = None,
    ) -> None:
        element = _dtypes.element_type(dtype)
        lengths = _shape(shape, element)
        handle = None if stream is None else _streams.handle_of(stream)
        memory = _memory.allocate(
            or_default(resources),
            math.prod(lengths) * element.itemsize,
            _checks.choice(kind, KINDS, "kind"),
            _checks.gpu(device),
            pooled=stream is not None and kind == "device",
        )
        if handle is not None and memory.device != CPU:
            memory.home = lambda: _streams.handle_of(stream)
            for event in memory.pending:
                event.precede(memory.device, handle)
        self._memory, self._offset, self._shape, self._dtype = memory, 0, lengths, element

    @classmethod
    def _over(cls, memory: Memory, offset: int, shape: tuple[int, ...], dtype: DType) -> Self:
        buffer = cls.__new__(cls)
        buffer._memory, buffer._offset, buffer._shape, buffer._dtype = memory, offset, shape, dtype
        return buffer

    @classmethod
    def _of_bytes(cls, resources: Resources, handle: _native.Handle) -> Self:
        memory = Memory(resources, handle)
        return cls._over(memory, 0, (memory.nbytes,), np.dtype(np.uint8))

    @classmethod
    def _around(cls, operand: Operand, resources: Resources, name: str) -> Self:
        dtype = _dtypes.element_type(operand.dtype)
        if operand.memory is not None:
            return cls._over(operand.memory, operand.address - operand.memory.address, operand.shape, dtype)
        if not operand.is_contiguous():
            raise InvalidArgumentError(
                f"{name} is not contiguous in C order: it has shape {operand.shape} and strides {operand.strides}"
            )
        if operand.nbytes == 0:
            memory = _memory.allocate(resources, 0, KINDS[operand.kind], max(operand.device, 0))
        else:
            handle = _native.buffer_wrap(resources._handle, operand.address, operand.nbytes, operand.device)
            memory = Memory(resources, handle, operand.owner)
        memory.readonly = operand.readonly
        if operand.home is not None:
            # Record an event now: the producer's current stream may change before the buffer is used.
            memory.pending.add(Event(resources._handle, operand.device, operand.home()))
            memory.home = operand.home
        return cls._over(memory, 0, operand.shape, dtype)

    @classmethod
    def _source(cls, source: Array, resources: Resources) -> Self:
        operand = describe(source, resources, "source")
        if not operand.on_gpu and not operand.is_contiguous():
            operand = from_numpy(np.ascontiguousarray(_host.view(operand, resources)))
        return cls._around(operand, resources, "source")

    @classmethod
    def wrap(cls, array: Array, *, resources: Resources | None = None) -> Self:
        """A buffer of another library's contiguous array, which it keeps alive. No budget counts it."""
        resources = or_default(resources)
        return cls._around(describe(array, resources, "array", in_place=True), resources, "array")

    @classmethod
    def copy_of(
        cls,
        source: Array,
        *,
        kind: Kind = "device",
        device: int = 0,
        stream: Stream | None = None,
        resources: Resources | None = None,
    ) -> Self:
        """A new buffer with the shape, type and values of `source`."""
        given = Buffer._source(source, or_default(resources))
        buffer = cls(given.shape, given.dtype, kind=kind, device=device, stream=stream, resources=resources)
        _copy(buffer, given, stream)
        return buffer

    @classmethod
    def open_shared(cls, share: bytes, *, resources: Resources | None = None) -> Self:
        """Opens the bytes of another process's `share()`, as uint8."""
        resources = or_default(resources)
        return cls._of_bytes(resources, _native.buffer_open(resources._handle, _checks.raw_bytes(share, "share")))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    @property
    def address(self) -> int:
        return self._memory.address + self._offset

    @property
    def kind(self) -> Kind:
        return self._memory.kind

    @property
    def device(self) -> int | Literal["cpu"]:
        """The GPU whose streams run its operations."""
        return "cpu" if self._memory.device == CPU else self._memory.device

    @property
    def readonly(self) -> bool:
        return self._memory.readonly

    def __repr__(self) -> str:
        return f"<nearside.Buffer shape={self.shape} dtype={self.dtype} kind={self.kind!r} device={self.device!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Buffer cannot be pickled; use share(), to_numpy() or Buffer.copy_of()")

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a buffer with no axes has no length")
        return self._shape[0]

    def __getitem__(self, rows: slice) -> Self:
        """A view of a contiguous slice of the first axis."""
        start, stop, step = _checks.instance(rows, slice, "a buffer's subscript").indices(len(self))
        if step != 1:
            raise InvalidArgumentError(f"the step is {step}; a buffer is contiguous, so it must be 1")
        offset = self._offset + start * dense_strides(self._shape, self._dtype)[0]
        return self._over(self._memory, offset, (max(stop - start, 0), *self._shape[1:]), self._dtype)

    def reshape(self, shape: int | Sequence[int]) -> Self:
        """A view with the same number of elements. One length may be -1, and is then inferred."""
        lengths, count = _shape(shape, self._dtype, -1), math.prod(self._shape)
        if lengths.count(-1) == 1 and (others := -math.prod(lengths)) > 0:
            lengths = tuple(count // others if length == -1 else length for length in lengths)
        if -1 in lengths or math.prod(lengths) != count:
            raise InvalidArgumentError(f"shape is {shape}; it must have {count} elements")
        return self._over(self._memory, self._offset, lengths, self._dtype)

    def view(self, dtype: DTypeLike) -> Self:
        """The same bytes as another type. The last axis changes its length to fit."""
        element = _dtypes.element_type(dtype)
        *outer, last = self._shape or (1,)
        length, rest = divmod(last * self._dtype.itemsize, element.itemsize)
        if rest != 0 or self.address % element.itemsize != 0:
            raise InvalidArgumentError(f"{element} needs an address and a last axis that are multiples of its size")
        shape = (*outer, length) if self._shape or length != 1 else ()
        return self._over(self._memory, self._offset, shape, element)

    def copy_from(self, source: Array, *, stream: Stream | None = None) -> None:
        """Copies from an array of the same shape and type, on any device."""
        _copy(self, Buffer._source(source, self._memory.resources), stream)

    def copy_to(self, target: Array, *, stream: Stream | None = None) -> None:
        """Copies to a contiguous array of the same shape and type, on any device."""
        resources = self._memory.resources
        _copy(Buffer._around(describe(target, resources, "target", in_place=True), resources, "target"), self, stream)

    def to_numpy(self) -> NDArray[Any]:
        """A copy in ordinary memory."""
        array = np.empty(self._shape, self._dtype)
        self.copy_to(array)
        return array

    def fill(self, value: complex | np.generic, *, stream: Stream | None = None) -> None:
        pattern = _dtypes.to_bytes(value, self._dtype)
        self._require_writable()
        with Work(self._memory.resources, self._memory.device, stream, [self._operand()]) as work:
            _native.buffer_fill(self._memory.handle, self._offset, self.nbytes, pattern, work.stream)
        if stream is None:
            work.wait()

    def migrate(self, device: int | Literal["cpu"], *, stream: Stream | None = None) -> None:
        """Prefetches managed memory to `device`. Its address does not change."""
        target = CPU if device == "cpu" else _checks.gpu(device)
        part = self._part()
        with Work(self._memory.resources, self._memory.device, stream, [self._operand()], part) as work:
            _native.buffer_migrate(part, target, work.stream)
        if stream is None:
            work.wait()

    def synchronize(self) -> None:
        """Waits for the work that is queued on this memory."""
        wait_for(self._operand(), self._memory.resources)

    def open(self) -> io.RawIOBase:
        """The bytes as a file of fixed size, at position 0. A write past the end is refused whole."""
        return BufferFile(self._over(self._memory, self._offset, (self.nbytes,), np.dtype(np.uint8)))

    def share(self) -> Share:
        """Lets other processes open this device memory, once the work that is queued on it has finished."""
        self.synchronize()
        return Share._of(_native.buffer_share(self._part()), self._memory.shares, self._memory)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.kind == "device":
            raise TypeError("the host cannot reach device memory; to_numpy() makes a copy")
        array = _host.view(self._operand(), self._memory.resources)
        if copy is False and dtype is not None and np.dtype(dtype) != array.dtype:
            raise ValueError("another dtype needs a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _exports.to_cuda_interface(self._operand(), self._memory)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _exports.dlpack_device(self._operand())

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here = self.__dlpack_device__()
        there = here if dl_device is None else tuple(dl_device)
        if there != here and (copy is False or there != (DL_CPU, 0)):
            raise BufferError(f"the buffer is on DLPack's device {here}, and cannot be given on {there}")
        given = self
        if copy or there != here:
            kind: Kind = "host" if there[0] == DL_CPU else "device"
            given = self.copy_of(self, kind=kind, device=there[1], resources=self._memory.resources)
        versioned = max_version is not None and max_version[0] >= 1
        return _exports.to_dlpack(
            given._operand(), given._memory, stream, versioned=versioned, copied=given is not self
        )

    def _operand(self) -> Operand:
        memory, shape, dtype = self._memory, self._shape, self._dtype
        memory.require_usable()
        strides = dense_strides(shape, dtype)
        return Operand(
            memory, self.address, shape, strides, dtype, memory.readonly, memory.kind, memory.device, None, memory
        )

    def _part(self) -> _native.Handle:
        return _native.buffer_slice(self._memory.handle, self._offset, self.nbytes)

    def _require_writable(self) -> None:
        if self.readonly:
            raise InvalidArgumentError("the array to be written is read-only")


def _copy(to: Buffer, source: Buffer, stream: Stream | None) -> None:
    if to.dtype != source.dtype:
        raise TypeError(f"a copy cannot turn {source.dtype} into {to.dtype}; view() gives the bytes another type")
    if to.shape != source.shape:
        raise InvalidArgumentError(f"a copy needs one shape, not {source.shape} and {to.shape}")
    to._require_writable()
    # The buffer whose device runs the copy, by the rule of nearside_buffer_copy.
    runner = (source if to.kind in ("host", "pinned") and source.kind != "host" else to)._memory
    with Work(runner.resources, runner.device, stream, [source._operand(), to._operand()]) as work:
        _native.buffer_copy(
            to._memory.handle, to._offset, source._memory.handle, source._offset, to.nbytes, work.stream
        )
    if stream is None or to.kind == "host":
        work.wait()
