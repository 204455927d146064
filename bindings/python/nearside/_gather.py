"""Converting the types and strides that the library does not read, without leaving the GPU."""

import numpy as np

from . import _native, _streams
from ._dtypes import BFLOAT16, DType
from ._errors import UnsupportedError
from ._operands import Operand, dense_strides
from ._resources import Resources
from ._work import Work

SOURCE = """
extern "C" __global__ void gather(TO* to, const char* from, long long count, long long dim, long long row_stride,
                                  long long column_stride) {
  const long long step = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
    to[i] = (TO)*(const FROM*)(from + i / dim * row_stride + i % dim * column_stride);
  }
}
"""

_FLOAT32: DType = np.dtype(np.float32)
_THREADS = 256
_MOST_BLOCKS = 8192

# The 16-bit floats only have their bits moved, so that no header of CUDA's is needed.
_BITS: dict[DType, str] = {np.dtype(np.float16): "short", BFLOAT16: "short"}
_NUMBERS: dict[DType, str] = {
    np.dtype(code): name
    for code, name in {
        "?": "bool",
        "i1": "signed char",
        "u1": "unsigned char",
        "i2": "short",
        "u2": "unsigned short",
        "i4": "int",
        "u4": "unsigned",
        "i8": "long long",
        "u8": "unsigned long long",
        "f4": "float",
        "f8": "double",
    }.items()
}


def source_for(dtype: DType) -> str:
    source, target = (_BITS[dtype], _BITS[dtype]) if dtype in _BITS else (_NUMBERS[dtype], "float")
    return f"typedef {source} FROM;\ntypedef {target} TO;\n{SOURCE}"


def kernel_for(operand: Operand, resources: Resources) -> _native.Handle | None:
    """The gather kernel, or None if the array is misaligned, its type is unsupported, or there is no NVRTC."""
    aligned = all(value % operand.dtype.itemsize == 0 for value in (operand.address, *operand.strides))
    if not aligned or (operand.dtype not in _BITS and operand.dtype not in _NUMBERS):
        return None
    key = operand.device, operand.dtype.str
    if key not in resources._converters:
        try:
            program = _native.program_compile(source_for(operand.dtype), False, (), False, "", operand.device, (), [])
            kernel = _native.kernel_new(program, "gather", resources._handle, operand.device)
        except UnsupportedError:
            kernel = None
        resources._converters.setdefault(key, kernel)
    return resources._converters[key]


def gather(kernel: _native.Handle, operand: Operand, work: Work) -> Operand:
    """Queues a dense copy of a matrix that is not empty."""
    dtype = operand.dtype if operand.dtype in _BITS else _FLOAT32
    rows, dim = operand.shape
    memory = work.allocate(rows * dim * dtype.itemsize)
    work.keep(memory)
    values = tuple(
        np.int64(value).tobytes() for value in (memory.address, operand.address, rows * dim, dim, *operand.strides)
    )
    blocks = min(-(-rows * dim // _THREADS), _MOST_BLOCKS)
    _native.kernel_launch(kernel, (blocks, 1, 1, _THREADS, 1, 1), 0, values, work.stream or _streams.LEGACY)
    return Operand(
        memory, memory.address, operand.shape, dense_strides(operand.shape, dtype), dtype, False, "device", work.device
    )
