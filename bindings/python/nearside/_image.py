"""Images, which kernels read through the texture units."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from . import _abi, _checks, _dtypes, _host, _memory, _native, _structs
from ._buffer import Buffer
from ._errors import InvalidArgumentError
from ._formats import RGBA8, ImageFormat, Sampler
from ._kernels import KernelArgument
from ._memory import Memory
from ._operands import Array, Operand, describe, for_ordering, from_numpy
from ._resources import Resources, or_default
from ._streams import Stream
from ._work import Work


class _Texels:
    """What an image and its regions share. `memory` orders the work on it, and has no bytes unless it is a buffer's."""

    def __init__(self, handle: _native.Handle, memory: Memory) -> None:
        self.handle, self.memory = handle, memory
        self.facts = facts = _structs.ImageFacts()
        _abi.call("nearside_image_describe", handle, ctypes.byref(facts))
        self.format = ImageFormat._of(facts.format)
        # The C axis of each of the image's axes, outermost first.
        self.axes = [axis for axis, length in [(2, facts.depth + facts.layers), (1, facts.height), (0, 1)] if length]

    def shape(self, level: int) -> tuple[int, ...]:
        facts = self.facts
        lengths = facts.width >> level, facts.height >> level, facts.layers or facts.depth >> level
        return tuple(max(lengths[axis], 1) for axis in self.axes)


class ImageRegion:
    """A box of one level of an image. Its arrays have its `shape` and then an axis of channels, which may be left out
    if there is one channel. Operations are ordered as those of a Buffer."""

    def __init__(self, texels: _Texels, level: int, origin: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self._texels, self._level, self._origin, self._shape = texels, level, origin, shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def format(self) -> ImageFormat:
        return self._texels.format

    def __repr__(self) -> str:
        return f"<nearside.{type(self).__name__} shape={self.shape} format={self.format.order}/{self.format.type}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an image cannot be pickled; use to_numpy()")

    def __getitem__(self, box: slice | tuple[slice, ...]) -> "ImageRegion":
        """The region of a slice for each of the leading axes. It must have at least one texel."""
        slices = box if isinstance(box, tuple) else (box,)
        _checks.integer(len(slices), "the number of slices", 0, len(self._shape))
        origin, shape = list(self._origin), list(self._shape)
        for axis, part in enumerate(slices):
            start, stop, step = _checks.instance(part, slice, "an image's subscript").indices(shape[axis])
            if step != 1 or stop <= start:
                raise InvalidArgumentError(f"axis {axis} has {part}; it must have a step of 1 and not be empty")
            origin[axis], shape[axis] = origin[axis] + start, stop - start
        return ImageRegion(self._texels, self._level, tuple(origin), tuple(shape))

    def copy_from(self, source: "Array | ImageRegion", *, stream: Stream | None = None) -> None:
        """Copies from a region, or from an array of the format's dtype. One on a GPU must have contiguous rows."""
        if isinstance(source, ImageRegion):
            regions = ctypes.byref(self._region()), source._texels.handle, ctypes.byref(source._region())
            return self._run("nearside_image_copy", regions, stream, source._operand())
        resources = self._texels.memory.resources
        operand = describe(source, resources, "source")
        if not operand.on_gpu and self._pitched(operand, "source") is None:
            operand = from_numpy(np.ascontiguousarray(_host.view(operand, resources)))
        self._transfer("nearside_image_write", operand, "source", stream)

    def copy_to(self, target: Array, *, stream: Stream | None = None) -> None:
        """Copies to an array of the format's dtype, whose rows are contiguous."""
        operand = describe(target, self._texels.memory.resources, "target", in_place=True)
        if operand.readonly:
            raise InvalidArgumentError("the array to be written is read-only")
        self._transfer("nearside_image_read", operand, "target", stream)

    def to_numpy(self) -> NDArray[Any]:
        """A copy in ordinary memory."""
        array = np.empty((*self._shape, self.format.channels), self.format.dtype)
        self.copy_to(array)
        return array

    def fill(self, texel: float | Sequence[float], *, stream: Stream | None = None) -> None:
        """Sets every texel to a stored value for each channel, or to one for all."""
        channels = self.format.channels
        values: Any = [texel] * channels if np.ndim(texel) == 0 else texel
        _checks.integer(len(values), "the number of values in texel", channels, channels)
        item = b"".join(_dtypes.to_bytes(value, self.format.dtype) for value in values)
        self._run("nearside_image_fill", (ctypes.byref(self._region()), item, len(item)), stream)

    @contextlib.contextmanager
    def map(self, *, write: bool = True) -> Iterator[NDArray[Any]]:
        """A copy in pinned memory, which with `write` goes back to the image if the block ends without an error."""
        if write and self._texels.facts.read_only:
            raise InvalidArgumentError("the image is read-only")
        memory, shape = self._texels.memory, (*self._shape, self.format.channels)
        pinned = Buffer(shape, self.format.dtype, kind="pinned", device=memory.device, resources=memory.resources)
        self.copy_to(pinned)
        array = np.asarray(pinned)
        array.flags.writeable = write
        yield array
        if write:
            self.copy_from(pinned)

    def _operand(self) -> Operand:
        return for_ordering(self._texels.memory, self._texels)

    def _region(self) -> _structs.Region:
        region = _structs.Region(level=self._level, extent=(1, 1, 1))
        for axis, start, length in zip(self._texels.axes, self._origin, self._shape, strict=True):
            region.origin[axis], region.extent[axis] = start, length
        return region

    def _pitched(self, operand: Operand, name: str) -> _structs.Region | None:
        """The region with the pitches of an array, or None if the array's strides are not pitches."""
        channels, dtype = self.format.channels, self.format.dtype
        if operand.dtype != dtype:
            raise TypeError(f"{name} has {operand.dtype}; the image's channels are stored as {dtype}")
        if operand.shape != (*self._shape, channels) and (channels > 1 or operand.shape != self._shape):
            raise InvalidArgumentError(f"{name} has shape {operand.shape}; it must have {(*self._shape, channels)}")
        if channels > 1 and operand.strides[-1] != dtype.itemsize:
            return None
        region, least = self._region(), self.format.itemsize
        for axis, length, stride in reversed(list(zip(self._texels.axes, self._shape, operand.strides, strict=False))):
            pitch = stride if length > 1 else least
            if pitch < least or (axis == 0 and pitch != least):
                return None
            if axis > 0:
                setattr(region, "row_pitch" if axis == 1 else "slice_pitch", pitch)
            least = pitch * length
        return region

    def _transfer(self, function: str, operand: Operand, name: str, stream: Stream | None) -> None:
        if (region := self._pitched(operand, name)) is None:
            raise InvalidArgumentError(
                f"{name} has strides {operand.strides}; its rows must be contiguous and in order"
            )
        self._run(function, (ctypes.byref(region), *operand.extent()), stream, operand)

    def _run(self, function: str, arguments: Sequence[object], stream: Stream | None, *others: Operand) -> None:
        memory = self._texels.memory
        with Work(memory.resources, memory.device, stream, [self._operand(), *others]) as work:
            _abi.call(function, self._texels.handle, *arguments, _structs.order_on(work.stream))
        if stream is None:
            work.wait()


def _options(shape: int | Sequence[int], format: ImageFormat, layered: bool) -> _structs.ImageOptions:
    given = shape if isinstance(shape, Sequence) else [shape]
    lengths = [_checks.integer(length, "a length in shape", 1) for length in given]
    _checks.integer(len(lengths), "the number of axes", 2 if layered else 1, 3)
    layers = lengths.pop(0) if layered else 0
    depth, height, width = [0, 0, *lengths][-3:]
    struct = _checks.instance(format, ImageFormat, "format")._struct()
    return _structs.ImageOptions(format=struct, width=width, height=height, depth=depth, layers=layers)


class Image(ImageRegion):
    """Texels on a GPU, which are not cleared. As a region it is all of level 0.

    `shape` is (width,), (height, width) or (depth, height, width). With `layered`, its first axis counts layers.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        format: ImageFormat = RGBA8,
        *,
        layered: bool = False,
        levels: int = 1,
        device: int = 0,
        resources: Resources | None = None,
    ) -> None:
        resources, options = or_default(resources), _options(shape, format, layered)
        options.levels, options.device = _checks.integer(levels, "levels", 1, 32), _checks.gpu(device)
        handle = _memory.with_room(
            lambda: _abi.make("nearside_image_new", "nearside_image_free", resources._handle, ctypes.byref(options))
        )
        self._adopt(handle, _memory.placeholder(resources, options.device))

    @classmethod
    def over(
        cls, buffer: Buffer, shape: int | Sequence[int], format: ImageFormat = RGBA8, *, row_pitch: int = 0
    ) -> Self:
        """A 1D or 2D image over a device buffer, with no copy. `row_pitch` is in bytes, and 0 means dense."""
        options = _options(shape, format, False)
        options.row_pitch = _checks.integer(row_pitch, "row_pitch")
        part = _checks.instance(buffer, Buffer, "buffer")._part()
        return cls._of(
            _abi.make("nearside_image_wrap", "nearside_image_free", part, ctypes.byref(options)), buffer._memory
        )

    @classmethod
    def _of(cls, handle: _native.Handle, memory: Memory) -> Self:
        image = cls.__new__(cls)
        image._adopt(handle, memory)
        return image

    def _adopt(self, handle: _native.Handle, memory: Memory) -> None:
        texels = _Texels(handle, memory)
        super().__init__(texels, 0, (0,) * len(texels.axes), texels.shape(0))

    @property
    def layered(self) -> bool:
        return bool(self._texels.facts.layers)

    @property
    def levels(self) -> int:
        return int(self._texels.facts.levels)

    @property
    def row_pitch(self) -> int:
        """0 unless the image lies over a buffer."""
        return int(self._texels.facts.row_pitch)

    @property
    def nbytes(self) -> int:
        """The size of the texels on all levels."""
        return int(self._texels.facts.bytes)

    @property
    def device(self) -> int:
        return self._texels.memory.device

    def level(self, level: int) -> ImageRegion:
        """All of one mip level."""
        level = _checks.integer(level, "level", 0, self.levels - 1)
        return ImageRegion(self._texels, level, self._origin, self._texels.shape(level))

    def texture(self, sampler: Sampler | None = None) -> KernelArgument:
        """The argument for a kernel's cudaTextureObject_t, which reads the image through the sampler."""
        how = None if sampler is None else _checks.instance(sampler, Sampler, "sampler")._handle
        return self._argument("nearside_image_texture_argument", how)

    def surface(self, level: int = 0) -> KernelArgument:
        """The argument for a kernel's cudaSurfaceObject_t, which writes and reads one level as it is stored."""
        return self._argument("nearside_image_surface_argument", _checks.integer(level, "level"))

    def _argument(self, function: str, how: object) -> KernelArgument:
        handle = self._texels.handle
        return KernelArgument(handle, _structs.argument_bytes(function, handle, how), self._texels.memory)
