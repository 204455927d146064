"""Calls of the C ABI by name, for the many small functions that the native module does not bind.

Every integer and pointer is passed as 64 bits, which on x86-64 and AArch64 Linux suits narrower parameters too. The
caller has checked its range, and wraps a floating-point argument in its ctypes type. The GIL is released.
"""

import ctypes
import functools
import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _errors, _native

Argument: TypeAlias = object

# Looking a name up in the native module also searches the library that it is linked with.
_LIBRARY = os.fspath(_native.__file__)


@functools.cache
def _function(name: str, result: Any) -> Any:
    function = ctypes.CDLL(_LIBRARY)[name]
    function.restype = result
    return function


def _lower(argument: Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, _native.Handle):
        return ctypes.c_void_p(argument.address)
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    return argument


def value(result: Any, name: str, *arguments: Argument) -> Any:
    """Calls a function that returns the ctypes type `result`, or nothing for None. Failures go unnoticed."""
    return _function(name, result)(*map(_lower, arguments))


def last_error() -> _errors.Error:
    return _errors.for_status(value(ctypes.c_int, "nearside_last_status"), _last_message())


def _last_message() -> bytes:
    return bytes(value(ctypes.c_char_p, "nearside_last_message"))


def call(name: str, *arguments: Argument) -> None:
    """Calls a function that returns a status."""
    if value(ctypes.c_int, name, *arguments) != 0:
        raise last_error()


def run(name: str, *arguments: Argument) -> None:
    """Calls a function that returns nothing, and shows a failure only in the thread's last error."""
    # Nothing clears that error, so it is first set to one that no call with checked arguments gives.
    value(ctypes.c_size_t, "faiss_ParameterSpace_n_combinations", None)
    marker = _last_message()
    value(None, name, *arguments)
    if _last_message() != marker:
        raise last_error()


def fetch(result: Any, name: str, *arguments: Argument) -> Any:
    """Calls a function that returns a status, and stores a value through its last parameter."""
    out = result()
    call(name, *arguments, ctypes.byref(out))
    return out.value


def adopt(address: int | None, free: str) -> _native.Handle:
    """Owns a handle that a call has just given, or raises the error of that call if it is null."""
    if not address:
        raise last_error()
    return _native.adopt(address, ctypes.cast(_function(free, None), ctypes.c_void_p).value or 0)


def make(name: str, free: str, *arguments: Argument) -> _native.Handle:
    """Calls a function whose first parameter receives a handle."""
    out = ctypes.c_void_p()
    call(name, ctypes.byref(out), *arguments)
    return adopt(out.value, free)


def take(name: str, free: str, *arguments: Argument) -> _native.Handle:
    """Calls a function whose last parameter receives a handle."""
    return adopt(fetch(ctypes.c_void_p, name, *arguments), free)


def is_a(kind: str, index: Argument) -> bool:
    """Whether the cast of an index to the Faiss class `kind` succeeds."""
    return bool(value(ctypes.c_void_p, f"faiss_{kind}_cast", index))


def copy_of(address: int | None, count: int, dtype: Any) -> NDArray[Any]:
    array = np.empty(count, dtype)
    if count > 0:
        ctypes.memmove(array.ctypes.data, address or 0, array.nbytes)
    return array


def lent(name: str, handle: Argument) -> tuple[int, int]:
    """The address and length of an array that a function lends."""
    address, count = ctypes.c_void_p(), ctypes.c_size_t()
    run(name, handle, ctypes.byref(address), ctypes.byref(count))
    return address.value or 0, count.value


def range_search(
    name: str, index: _native.Handle, queries: NDArray[Any], radius: Argument
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
    """Returns (limits, distances, ids)."""
    result = make("faiss_RangeSearchResult_new", "faiss_RangeSearchResult_free", len(queries))
    call(name, index, len(queries), queries, radius, result)
    starts, ids, distances = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    run("faiss_RangeSearchResult_lims", result, ctypes.byref(starts))
    run("faiss_RangeSearchResult_labels", result, ctypes.byref(ids), ctypes.byref(distances))
    limits = copy_of(starts.value, len(queries) + 1, np.int64)
    return limits, copy_of(distances.value, limits[-1], np.float32), copy_of(ids.value, limits[-1], np.int64)
