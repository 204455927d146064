"""The element types of buffers, and their names in DLPack."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

DType: TypeAlias = np.dtype[Any]

# NumPy has no such type, and a structured dtype cannot be mistaken for the integers that hold its bits.
BFLOAT16: DType = np.dtype([("bfloat16", np.uint16)])

TO_DLPACK: dict[DType, tuple[int, int]] = {
    np.dtype(f"{letter}{size}"): (code, 8 * size)
    for letter, code, sizes in [
        ("i", 0, (1, 2, 4, 8)),
        ("u", 1, (1, 2, 4, 8)),
        ("f", 2, (2, 4, 8)),
        ("c", 5, (8, 16)),
        ("b", 6, (1,)),
    ]
    for size in sizes
} | {BFLOAT16: (4, 16)}
FROM_DLPACK = {name: dtype for dtype, name in TO_DLPACK.items()}


def element_type(like: DTypeLike) -> DType:
    if isinstance(like, str) and like == "bfloat16":
        return BFLOAT16
    dtype = np.dtype(like)
    if dtype.name == "bfloat16":
        return BFLOAT16
    if dtype not in TO_DLPACK:
        raise TypeError(f"a buffer holds booleans or numbers in the machine's byte order, not {dtype}")
    return dtype


def to_float32(array: NDArray[Any]) -> NDArray[np.float32]:
    if array.dtype == BFLOAT16:
        return (array["bfloat16"].astype(np.uint32, order="C") << np.uint32(16)).view(np.float32)
    # The library refuses the infinity that an overflow leaves, and names its row.
    with np.errstate(over="ignore"):
        return array.astype(np.float32, order="C")


def to_bytes(value: complex | np.generic, dtype: DType) -> bytes:
    """The bytes of one element. A value that the type cannot hold is refused, though a float is rounded."""
    given = np.asarray(value)
    if given.ndim != 0 or given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise TypeError(f"value must be a number that fits {dtype}, not {value!r}")
    with np.errstate(all="ignore"):
        if dtype == BFLOAT16:
            bits = int(given.astype(np.float32).view(np.uint32))
            rounded = 0x7FC0 if np.isnan(given) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            element = np.array(rounded, np.uint16).view(BFLOAT16)
        else:
            element = given.astype(dtype)
    if dtype.kind in "biu":
        fits = element.item() == given.item()
    else:
        fits = np.isfinite(to_float32(element) if dtype == BFLOAT16 else element) == np.isfinite(given)
    if not fits:
        raise OverflowError(f"value is {value!r}, which {dtype} cannot hold")
    return element.tobytes()
