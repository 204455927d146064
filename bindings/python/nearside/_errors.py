"""One exception for each status of the C interface."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every failure that the library reports."""


class InvalidArgumentError(Error, ValueError):
    """The message names the argument, its value and the limit."""


class OutOfMemoryError(Error, MemoryError):
    """A host or device allocation failed."""


class OverBudgetError(Error, MemoryError):
    """The call would exceed a budget of its resources."""


class NoDeviceError(Error):
    """That GPU, its driver or the GPU back end is not there."""


class DeviceFaultError(Error):
    """The GPU has failed, and this process cannot use it again."""


class FileError(Error, OSError):
    """A read or a write failed."""


class CorruptDataError(Error, ValueError):
    """Stored bytes are truncated or inconsistent."""


class UnsupportedError(Error):
    """This index, device or build cannot do that."""


class BusyError(Error):
    """A queue is full; the same call may succeed later."""


class DeadlineError(Error, TimeoutError):
    """The call gave up at its timeout."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: OutOfMemoryError,
    3: OverBudgetError,
    4: NoDeviceError,
    5: DeviceFaultError,
    6: FileError,
    7: CorruptDataError,
    8: UnsupportedError,
    9: BusyError,
    10: DeadlineError,
}


# The C names in the library's messages, and this package's.
_NAMES = [
    (r"\buse add_with_ids\b", "give ids"),
    (r"\bk_factor_rf\b", "k_factor"),
    (r"\befSearch\b", "ef_search"),
    (r"\befConstruction\b", "ef_construction"),
    (r"\bfilters\[", "where["),
    (r"^d is\b", "dim is"),
    (r"METRIC_L2 \(1\)", "the metric 'l2'"),
]


def reword(error: Error, vectors: str = "vectors") -> None:
    """Makes a message of the library name the Python arguments. `vectors` is the one that C calls x."""
    message = str(error)
    for pattern, name in [(r"\bof x\b", f"of {vectors}"), (r"^n (is|=)", rf"len({vectors}) \1"), *_NAMES]:
        message = re.sub(pattern, name, message)
    error.args = (message,)


@contextmanager
def reworded() -> Iterator[None]:
    try:
        yield
    except Error as error:
        reword(error)
        raise


def for_status(status: int, message: bytes) -> Error:
    """The exception for a status. A truncated message may end inside a character."""
    return BY_STATUS.get(status, Error)(message.decode(errors="replace"))
