"""The formats of images, and the samplers that read them."""

import ctypes
from dataclasses import dataclass
from typing import Literal, NoReturn, TypeAlias, get_args

import numpy as np

from . import _abi, _checks, _structs
from ._dtypes import DType
from ._resources import Resources, or_default

# Each lists its names in the order of the C constants.
ChannelOrder: TypeAlias = Literal["rgba", "r", "rg", "srgba"]
ChannelType: TypeAlias = Literal[
    "unorm8",
    "unorm16",
    "snorm8",
    "snorm16",
    "uint8",
    "uint16",
    "uint32",
    "int8",
    "int16",
    "int32",
    "float16",
    "float32",
]
Addressing: TypeAlias = Literal["clamp_to_edge", "border", "repeat", "mirror"]
Filtering: TypeAlias = Literal["nearest", "linear"]
MipFiltering: TypeAlias = Literal["none", "nearest", "linear"]


def number_of(value: str, names: object, name: str) -> int:
    return _checks.choice(value, {each: number for number, each in enumerate(get_args(names))}, name)


@dataclass(frozen=True)
class ImageFormat:
    """The channels of a texel and their type. A sampler gives the "unorm" and "snorm" types as floats."""

    order: ChannelOrder = "rgba"
    type: ChannelType = "unorm8"

    def __post_init__(self) -> None:
        _abi.fetch(ctypes.c_size_t, "nearside_image_item_size", ctypes.byref(self._struct()))

    @property
    def channels(self) -> int:
        return len(self.order.removeprefix("s"))

    @property
    def dtype(self) -> DType:
        """The type of a channel as it is stored."""
        return np.dtype(self.type.replace("unorm", "uint").replace("snorm", "int"))

    @property
    def itemsize(self) -> int:
        return self.channels * self.dtype.itemsize

    def _struct(self) -> _structs.Format:
        return _structs.Format(number_of(self.order, ChannelOrder, "order"), number_of(self.type, ChannelType, "type"))

    @staticmethod
    def _of(struct: _structs.Format) -> "ImageFormat":
        return ImageFormat(get_args(ChannelOrder)[struct.order], get_args(ChannelType)[struct.type])


RGBA8 = ImageFormat()


def image_formats(device: int = 0) -> list[ImageFormat]:
    """The formats that a GPU supports, for every kind of image."""
    formats = ctypes.POINTER(_structs.Format)()
    resources = Resources.default()._handle
    count = _abi.fetch(ctypes.c_size_t, "nearside_image_formats", resources, _checks.gpu(device), ctypes.byref(formats))
    return [ImageFormat._of(formats[i]) for i in range(count)]


class Sampler:
    """How a kernel reads an image. Repeating, mirroring and mip filtering need normalised coordinates."""

    def __init__(
        self,
        *,
        normalized: bool = False,
        addressing: Addressing = "clamp_to_edge",
        filter: Filtering = "nearest",
        mip_filter: MipFiltering = "none",
        resources: Resources | None = None,
    ) -> None:
        options = _structs.SamplerOptions(
            normalized=_checks.instance(normalized, bool, "normalized"),
            addressing=number_of(addressing, Addressing, "addressing"),
            filter=number_of(filter, Filtering, "filter"),
            mip_filter=number_of(mip_filter, MipFiltering, "mip_filter"),
        )
        self._handle = _abi.make(
            "nearside_sampler_new", "nearside_sampler_free", or_default(resources)._handle, ctypes.byref(options)
        )
        self._settings = normalized, addressing, filter, mip_filter

    @property
    def normalized(self) -> bool:
        return self._settings[0]

    @property
    def addressing(self) -> Addressing:
        return self._settings[1]

    @property
    def filter(self) -> Filtering:
        return self._settings[2]

    @property
    def mip_filter(self) -> MipFiltering:
        return self._settings[3]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Sampler cannot be pickled")
