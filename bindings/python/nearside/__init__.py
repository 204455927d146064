"""GPU buffers and exact similarity search, for NumPy, PyTorch, CuPy, Numba and Arrow data."""

from . import _native
from ._advice import Advice, advise
from ._arrow_ipc import read_arrow_ipc, write_arrow_ipc
from ._batch import Batch
from ._binary import BinaryIndex
from ._buffer import Buffer
from ._errors import (
    BusyError,
    CorruptDataError,
    DeadlineError,
    DeviceFaultError,
    Error,
    FileError,
    InvalidArgumentError,
    NoDeviceError,
    OutOfMemoryError,
    OverBudgetError,
    UnsupportedError,
)
from ._findings import Footprint, Tuning
from ._formats import ImageFormat, Sampler, image_formats
from ._gl import GlBuffer, GlRenderbuffer, GlTexture, gl_device
from ._image import Image, ImageRegion
from ._index import Index
from ._kernels import Distance, Kernel, KernelArgument, KernelInfo, Program
from ._kmeans import kmeans
from ._knn import knn_graph
from ._pipe import Pipe
from ._resources import DeviceInfo, IndexStatistics, MemoryStatistics, Resources, Statistics, device_count, device_info
from ._selectors import Filter, Selector
from ._share import Share

__version__: str = _native.version()

__all__ = [
    "Advice",
    "Batch",
    "BinaryIndex",
    "Buffer",
    "BusyError",
    "CorruptDataError",
    "DeadlineError",
    "DeviceFaultError",
    "DeviceInfo",
    "Distance",
    "Error",
    "FileError",
    "Filter",
    "Footprint",
    "GlBuffer",
    "GlRenderbuffer",
    "GlTexture",
    "Image",
    "ImageFormat",
    "ImageRegion",
    "Index",
    "IndexStatistics",
    "InvalidArgumentError",
    "Kernel",
    "KernelArgument",
    "KernelInfo",
    "MemoryStatistics",
    "NoDeviceError",
    "OutOfMemoryError",
    "OverBudgetError",
    "Pipe",
    "Program",
    "Resources",
    "Sampler",
    "Selector",
    "Share",
    "Statistics",
    "Tuning",
    "UnsupportedError",
    "advise",
    "device_count",
    "device_info",
    "gl_device",
    "image_formats",
    "kmeans",
    "knn_graph",
    "read_arrow_ipc",
    "write_arrow_ipc",
]

# Tracebacks and pickles then use the public names, and the private modules stay free to change.
for _name in __all__:
    globals()[_name].__module__ = __name__
