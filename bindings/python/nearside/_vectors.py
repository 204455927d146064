"""The vectors and ids of index calls, in a form that the library reads."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _gather, _host, _native
from ._dtypes import BFLOAT16, DType, to_float32
from ._errors import InvalidArgumentError
from ._memory import CPU
from ._operands import Array, Operand, describe, from_numpy
from ._resources import Resources
from ._streams import Stream
from ._work import Work

RESULT_TYPES: tuple[DType, DType] = np.dtype(np.float32), np.dtype(np.int64)
ELEMENTS: dict[DType, int] = {
    np.dtype(np.float32): 0,
    np.dtype(np.float16): 1,
    BFLOAT16: 2,
    np.dtype(np.int8): 3,
    np.dtype(np.uint8): 4,
}


def _is_readable(operand: Operand) -> bool:
    (rows, dim), (row_stride, column_stride), size = operand.shape, operand.strides, operand.dtype.itemsize
    return (
        operand.dtype in ELEMENTS
        and operand.address % size == 0
        and (dim == 1 or column_stride == size)
        and (rows == 1 or (row_stride >= dim * size and row_stride % size == 0))
    )


def require_real(operand: Operand, name: str) -> None:
    if operand.dtype.kind not in "biuf" and operand.dtype != BFLOAT16:
        raise TypeError(f"{name} must hold real numbers, not {operand.dtype}")


def matrix(array: Array, resources: Resources, name: str, dim: int | None = None) -> Operand:
    operand = describe(array, resources, name)
    require_real(operand, name)
    if len(operand.shape) != 2 or dim not in (None, operand.shape[1]):
        raise InvalidArgumentError(f"{name} has shape {operand.shape}; it must be (n, {dim or 'dim'})")
    return operand


class Vectors:
    """The input of one call of an index on `device`."""

    def __init__(self, operand: Operand, resources: Resources, device: int, name: str) -> None:
        self.count = operand.shape[0]
        self.on_gpu = operand.on_gpu and device != CPU and (operand.kind == "managed" or operand.device == device)
        self.resources = resources
        self._device = device
        self.name = name
        self._kernel = None
        if self.count == 0:
            operand = from_numpy(np.empty(operand.shape, np.float32))
        elif operand.on_gpu and not self.on_gpu or not _is_readable(operand):
            self._kernel = _gather.kernel_for(operand, resources) if self.on_gpu else None
            if self._kernel is None:
                operand = from_numpy(to_float32(_host.view_or_copy(operand, resources)))
        self._operand = operand

    def work(self, stream: Stream | None, *kept: object, outputs: Sequence[Operand] = ()) -> Work:
        """A call with only host arrays takes no stream unless it is given one, so that it can share a batch."""
        on_gpu = self.on_gpu or any(output.on_gpu for output in outputs)
        work = Work(self.resources, self._device if on_gpu else CPU, stream, [self._operand, *outputs], *kept)
        work.argument = None if self.name == "x" else self.name  # nearside.faiss has the C names.
        return work

    def rows(self, start: int, stop: int) -> "Vectors":
        part, operand = copy.copy(self), self._operand
        part.count = stop - start
        part.name = f"{self.name}[{start}:{stop}]"
        address = operand.address + start * operand.strides[0]
        part._operand = dataclasses.replace(operand, address=address, shape=(part.count, operand.shape[1]))
        return part

    def place(self, work: Work, options: _native.Options) -> int:
        """Describes the vectors in `options`, and returns their address."""
        operand = self._operand if self._kernel is None else _gather.gather(self._kernel, self._operand, work)
        options.element = ELEMENTS[operand.dtype]
        options.row_stride = operand.strides[0] if self.count > 1 else 0
        options.stream = work.stream
        return operand.address


def outputs(arrays: Sequence[Array], shape: tuple[int, int], resources: Resources) -> list[Operand]:
    """The arrays of a search's `out`."""
    if len(arrays) != 2:
        raise InvalidArgumentError(f"out has {len(arrays)} arrays; it must be (distances, ids)")
    given = [describe(array, resources, "out", in_place=True) for array in arrays]
    for output, dtype, name in zip(given, RESULT_TYPES, ("out[0]", "out[1]"), strict=True):
        if output.dtype != dtype:
            raise TypeError(f"{name} must hold {dtype}, not {output.dtype}")
        if output.shape != shape or output.readonly or not output.is_contiguous():
            raise InvalidArgumentError(f"{name} must be writable, contiguous and of shape {shape}")
    first, second = sorted(given, key=lambda output: output.address)
    if first.address + first.nbytes > second.address:
        raise InvalidArgumentError("the arrays of out overlap")
    return given


def host_array(array: Array, resources: Resources, name: str) -> NDArray[Any]:
    operand = describe(array, resources, name)
    if len(operand.shape) != 1:
        raise InvalidArgumentError(f"{name} has shape {operand.shape}; it must have one axis")
    return _host.view_or_copy(operand, resources)


def id_array(ids: Array, resources: Resources, count: int | None = None) -> NDArray[np.int64]:
    """The ids as an int64 array on the host, where the library reads them."""
    array = host_array(ids, resources, "ids")
    if count not in (None, len(array)):
        raise InvalidArgumentError(f"there are {len(array)} ids for {count} vectors")
    if len(array) > 0 and array.dtype.kind not in "iu":
        raise TypeError(f"ids must be integers of at most 64 bits, not {array.dtype}")
    if len(array) > 0 and array.dtype.kind == "u":
        _checks.integer(array.max(), "an id")
    return np.require(array, np.int64, ["C", "A"])
