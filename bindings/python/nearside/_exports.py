"""Exporting a buffer to other libraries."""

from typing import Any

from . import _checks, _native, _streams
from ._dtypes import BFLOAT16, TO_DLPACK
from ._memory import Memory
from ._operands import DL_COPIED, DL_CPU, DL_CUDA, DL_READ_ONLY, Operand
from ._work import order_before, wait_for


def dlpack_device(operand: Operand) -> tuple[int, int]:
    """Pinned memory is given as the CPU's and managed as the GPU's, since PyTorch takes no other types."""
    return (DL_CUDA, operand.device) if operand.on_gpu else (DL_CPU, 0)


def to_dlpack(operand: Operand, memory: Memory, stream: int | None, *, versioned: bool, copied: bool) -> object:
    if operand.readonly and not versioned:
        raise BufferError("the buffer is read-only, which only DLPack 1.0 and later can tell")
    if not operand.on_gpu:
        wait_for(operand, memory.resources)
    elif stream is not None and _checks.integer(stream, "stream", -1) == -1:
        memory.admit(None)
    else:
        consumer = _streams.from_protocol(stream)
        order_before(operand, memory.resources, memory.device, consumer)
        memory.admit(consumer)
    flags = DL_READ_ONLY * operand.readonly | DL_COPIED * copied
    return _native.dlpack_make(
        memory, operand.address, *dlpack_device(operand), *TO_DLPACK[operand.dtype], operand.shape, flags, versioned
    )


def to_cuda_interface(operand: Operand, memory: Memory) -> dict[str, Any]:
    if operand.kind == "host" or operand.dtype == BFLOAT16:
        raise AttributeError("a buffer of ordinary host memory, or of bfloat16, has no __cuda_array_interface__")
    # The consumer may keep the stream for as long as it likes, and only the legacy stream is sure to last.
    order_before(operand, memory.resources, memory.device, _streams.LEGACY)
    memory.admit(None)
    return {
        "version": 3,
        "shape": operand.shape,
        "strides": None,
        "typestr": operand.dtype.str,
        "data": (operand.address if operand.nbytes > 0 else 0, operand.readonly),
        "stream": _streams.LEGACY_IN_PROTOCOLS,
    }
