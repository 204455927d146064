"""Checks of plain arguments, so that none is truncated on its way to C."""

import math
import numbers
import operator
import os
from collections.abc import Mapping
from typing import SupportsIndex, TypeAlias, TypeVar

from ._errors import InvalidArgumentError

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)

T = TypeVar("T")
Bytes: TypeAlias = bytes | bytearray | memoryview
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def integer(value: SupportsIndex, name: str, least: int = 0, most: int = INT64_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise InvalidArgumentError(f"{name} is {number}; it must be from {least} to {most}")
    return number


def instance(value: object, kind: type[T], name: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value


def text(value: str, name: str) -> str:
    if "\0" in instance(value, str, name):
        raise InvalidArgumentError(f"{name} has a null character")
    return value


def path(value: Path) -> bytes:
    return os.fsencode(text(os.fsdecode(value), "path"))


def choice(value: str, choices: Mapping[str, T], name: str) -> T:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")
    return choices[value]


def nanoseconds(timeout: float | None) -> int:
    """Converts seconds to the C timeout, where 0 means none and a negative value has already expired."""
    if timeout is None:
        return 0
    seconds = real(timeout, "timeout")
    if math.isnan(seconds):
        raise InvalidArgumentError("timeout is NaN")
    return math.ceil(min(seconds, 9e9) * 1e9) if seconds > 0 else -1


def gpu(device: int) -> int:
    return integer(device, "device", 0, INT32_MAX)


def raw_bytes(value: Bytes, name: str) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{name} must be bytes, not {type(value).__name__}")
    return bytes(value)


def real(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)
