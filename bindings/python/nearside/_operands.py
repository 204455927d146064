"""Finding the memory of any library's array, with no copy."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, _streams
from ._dtypes import BFLOAT16, FROM_DLPACK, DType
from ._errors import InvalidArgumentError
from ._memory import CPU, KIND_NAMES, Kind, Memory
from ._resources import Resources

DL_CPU, DL_CUDA, DL_PINNED, DL_MANAGED = 1, 2, 3, 13
DL_READ_ONLY, DL_COPIED = 1, 2
_DL_NO_WAIT = -1


class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


Array: TypeAlias = ArrayLike | _DLPackArray | _CudaArray


@dataclass(slots=True)
class Operand:
    """An array for the length of one call. Strides are in bytes."""

    owner: object
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    readonly: bool
    kind: Kind = "host"
    device: int = CPU
    # Returns the current stream of the library that owns the array.
    home: Callable[[], int] | None = None
    # Set if the array is a Buffer.
    memory: Memory | None = None

    @property
    def on_gpu(self) -> bool:
        return self.kind in ("device", "managed")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def streams(self) -> tuple[int, ...]:
        if self.memory is not None:
            return self.memory.streams()
        return () if self.home is None else (self.home(),)

    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype), strict=True)
        return 0 in self.shape or all(length == 1 or stride == dense for length, stride, dense in axes)

    def extent(self) -> tuple[int, int]:
        """The address of the lowest byte, and the bytes from there to the highest."""
        if 0 in self.shape:
            return self.address, 0
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + self.dtype.itemsize


class Described:
    """The base of this package's arrays, which supply their own Operand."""

    def _operand(self) -> Operand:
        raise NotImplementedError


def dense_strides(shape: Sequence[int], dtype: DType) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def for_ordering(memory: Memory, owner: object) -> Operand:
    """An operand with no bytes, which orders an operation among those on `memory` and keeps `owner` alive for it."""
    memory.require_usable()
    return Operand(owner, 0, (0,), (1,), np.dtype(np.uint8), memory.readonly, memory.kind, memory.device, None, memory)


def from_numpy(array: NDArray[Any]) -> Operand:
    address, readonly = array.__array_interface__["data"]
    dtype = BFLOAT16 if array.dtype.kind == "V" and array.dtype.name == "bfloat16" else array.dtype
    return Operand(array, address, array.shape, array.strides, dtype, readonly)


def _from_dlpack(array: Any, stream: int | None, home: Callable[[], int], name: str) -> Operand:
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    address, device_type, device, code, bits, shape, steps, flags = _native.dlpack_read(capsule)
    if (dtype := FROM_DLPACK.get((code, bits))) is None:
        raise TypeError(f"{name} has elements of DLPack's type {code} with {bits} bits, which are not supported")
    strides = dense_strides(shape, dtype) if steps is None else tuple(step * dtype.itemsize for step in steps)
    operand = Operand(capsule, address, tuple(shape), strides, dtype, bool(flags & (DL_READ_ONLY | DL_COPIED)))
    if device_type in (DL_CUDA, DL_MANAGED):
        operand.kind = "device" if device_type == DL_CUDA else "managed"
        operand.device, operand.home = device, home
    elif device_type not in (DL_CPU, DL_PINNED):
        raise TypeError(f"{name} is on a device of DLPack's type {device_type}, which is neither the CPU nor CUDA")
    return operand


def _from_torch(torch: Any, tensor: Any, name: str) -> Operand:
    """Handled apart, since neither DLPack nor __cuda_array_interface__ gives PyTorch's current stream."""
    tensor = tensor.detach().resolve_neg()
    if not tensor.is_cuda:
        operand = _from_dlpack(tensor, None, lambda: _streams.LEGACY, name)
        if torch.cuda.is_initialized() and tensor.is_pinned():  # A copy on the current stream may still be filling it.
            current = torch.cuda.current_device()
            operand.kind, operand.device = "pinned", current
            operand.home = lambda: _streams.torch_stream(current) or _streams.LEGACY
        return operand
    device = tensor.device.index
    with torch.cuda.device(device):
        return _from_dlpack(tensor, _DL_NO_WAIT, lambda: _streams.torch_stream(device) or _streams.LEGACY, name)


def _from_cuda_interface(array: Any, interface: Any, resources: Resources, name: str) -> Operand:
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask, which is not supported")
    dtype = np.dtype(interface["typestr"])
    shape = tuple(map(operator.index, interface["shape"]))
    given = interface.get("strides")
    strides = dense_strides(shape, dtype) if given is None else tuple(map(operator.index, given))
    address, readonly = interface["data"]
    if dtype.hasobject or len(strides) != len(shape) or any(length < 0 for length in shape):
        raise InvalidArgumentError(f"{name} has an inconsistent __cuda_array_interface__")
    operand = Operand(array, address or 0, shape, strides, dtype, bool(readonly), "device", 0)
    # Numba gives no stream for the default one, even while work is queued there.
    operand.home = lambda: _streams.from_protocol(array.__cuda_array_interface__.get("stream"))
    if operand.nbytes > 0:
        located = _native.buffer_wrap(resources._handle, *operand.extent(), operand.device)
        _, _, kind, operand.device, _ = _native.buffer_facts(located)
        operand.kind = KIND_NAMES[kind]
        if operand.kind == "host":
            raise InvalidArgumentError(f"{name} has a __cuda_array_interface__, but no GPU knows its address")
    return operand


def describe(array: Array, resources: Resources, name: str, *, in_place: bool = False) -> Operand:
    """Locates an array's memory. Unless `in_place`, other inputs, such as lists, are converted to arrays."""
    if isinstance(array, np.ndarray):
        return from_numpy(array)
    if isinstance(array, Described):
        return array._operand()
    if (torch := sys.modules.get("torch")) is not None and isinstance(array, torch.Tensor):
        return _from_torch(torch, array, name)
    interface = getattr(array, "__cuda_array_interface__", None)
    has_dlpack = hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")
    # That interface has no name for bfloat16.
    if interface is not None and not (has_dlpack and "V" in interface["typestr"]):
        return _from_cuda_interface(array, interface, resources, name)
    if has_dlpack:
        on_gpu = cast(_DLPackArray, array).__dlpack_device__()[0] in (DL_CUDA, DL_MANAGED)
        return _from_dlpack(array, _streams.LEGACY_IN_PROTOCOLS if on_gpu else None, lambda: _streams.LEGACY, name)
    try:
        view = memoryview(cast(Any, array))
    except TypeError:
        if in_place:
            raise TypeError(
                f"{name} must be an array or have the buffer protocol; it is {type(array).__name__}"
            ) from None
        return from_numpy(np.asarray(array))
    return from_numpy(np.asarray(view))
