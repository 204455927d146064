"""Any array as a NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._operands import Operand
from ._resources import Resources
from ._work import Work, wait_for


class _Bytes:
    """NumPy keeps this as the base of its array, and so keeps the owner."""

    def __init__(self, operand: Operand) -> None:
        self.owner = operand.owner
        address, nbytes = operand.extent()
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, operand.readonly),
        }


def _lay_out(operand: Operand, extent: NDArray[np.uint8]) -> NDArray[Any]:
    return np.ndarray(operand.shape, operand.dtype, extent, operand.address - operand.extent()[0], operand.strides)


def view(operand: Operand, resources: Resources) -> NDArray[Any]:
    """A NumPy view of host-accessible memory."""
    if isinstance(operand.owner, np.ndarray):
        return np.asarray(operand.owner).view(operand.dtype)
    if operand.nbytes == 0:
        return np.empty(operand.shape, operand.dtype)
    wait_for(operand, resources)
    return _lay_out(operand, np.asarray(_Bytes(operand)))


def view_or_copy(operand: Operand, resources: Resources) -> NDArray[Any]:
    if not operand.on_gpu or operand.nbytes == 0:
        return view(operand, resources)
    address, nbytes = operand.extent()
    extent = np.empty(nbytes, np.uint8)
    to = _native.buffer_wrap(resources._handle, extent.ctypes.data, nbytes, operand.device)
    source = _native.buffer_wrap(resources._handle, address, nbytes, operand.device)
    with Work(resources, operand.device, None, [operand], extent, to, source) as work:
        _native.buffer_copy(to, 0, source, 0, nbytes, work.stream)
    work.wait()
    return _lay_out(operand, extent)
