"""The structs of the C ABI that are passed through ctypes."""

import ctypes
from ctypes import c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

from . import _abi, _native


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


def _all(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Format(ctypes.Structure):
    _fields_ = _all(c_int32, "order type")


_IMAGE = [
    ("size", c_size_t),
    ("format", Format),
    *_all(c_int32, "device levels"),
    *_all(c_size_t, "width height depth layers row_pitch"),
]


class ImageOptions(Sized):
    _fields_ = _IMAGE


class ImageFacts(Sized):
    _fields_ = (*_IMAGE, *_all(c_size_t, "item_bytes bytes"), ("read_only", c_int32))


class Region(Sized):
    _fields_ = (
        *_all(c_size_t, "size level"),
        *_all(c_size_t * 3, "origin extent"),
        *_all(c_size_t, "row_pitch slice_pitch"),
    )


class SamplerOptions(Sized):
    _fields_ = (("size", c_size_t), *_all(c_int32, "normalized addressing filter mip_filter"))


class GlOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int32),
        *_all(c_uint32, "name target"),
        ("levels", c_int32),
        ("format", Format),
        *_all(c_int32, "device read_only"),
    )


class Order(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_all(c_int32, "use_stream reserved"),
        *_all(c_void_p, "stream wait_for"),
        ("wait_count", c_size_t),
        ("p_done", c_void_p),
    )


class _Argument(ctypes.Structure):
    _fields_ = (*_all(c_void_p, "buffer value"), ("value_bytes", c_size_t))


def order_on(stream: int | None) -> object:
    """A nearside_order that queues an operation on a stream."""
    return ctypes.byref(Order(use_stream=1, stream=stream))


def argument_bytes(function: str, handle: _native.Handle, *arguments: _abi.Argument) -> bytes:
    """The value that a kernel gets, from a function that fills in a nearside_argument."""
    made = _Argument()
    _abi.call(function, handle, *arguments, ctypes.byref(made))
    return ctypes.string_at(made.value, made.value_bytes)
