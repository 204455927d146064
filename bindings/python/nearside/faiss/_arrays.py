"""Arrays in and out: NumPy's, PyTorch's, and stand-ins for SWIG's pointers and std::vector."""

import sys
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _host, _operands, _vectors
from .._buffer import Buffer
from .._dtypes import to_float32
from .._errors import InvalidArgumentError
from .._operands import Array, Operand
from .._resources import Resources
from ._object import Object, ShapeError, lacking, public

T = TypeVar("T")
# A NumPy array, or a tensor if the input was one.
Result: TypeAlias = Any


def matrix(x: Array, d: int | None, name: str = "x") -> Operand:
    operand = _operands.describe(x, Resources.default(), name)
    if len(operand.shape) != 2 or d not in (None, operand.shape[1]):
        raise ShapeError(f"{name} has shape {operand.shape}; it must be (n, {'d' if d is None else d})")
    _vectors.require_real(operand, name)
    return operand


def plain(x: object, d: int) -> NDArray[np.float32] | None:
    """`x`, if the library can read it with no description."""
    if type(x) is np.ndarray and x.dtype == np.float32 and x.shape[1:] == (d,):
        return x if (flags := x.flags).c_contiguous and flags.aligned else None
    return None


def floats(x: Array, d: int | None, name: str = "x") -> NDArray[np.float32]:
    """Dense float32 rows on the host."""
    rows = _host.view_or_copy(matrix(x, d, name), Resources.default())
    return np.require(rows if rows.dtype == np.float32 else to_float32(rows), np.float32, ["C", "A"])


def codes(x: Array, width: int, name: str = "x") -> NDArray[np.uint8]:
    operand = matrix(x, width, name)
    if operand.dtype != np.uint8:
        raise TypeError(f"{name} must hold uint8, not {operand.dtype}")
    return np.ascontiguousarray(_host.view_or_copy(operand, Resources.default()))


def ids(given: Array, shape: tuple[int, ...] | None = None, name: str = "ids") -> NDArray[np.int64]:
    """Ids of `shape`, or of any length. As in Faiss they may be floats, but here those must be whole."""
    array = _host.view_or_copy(_operands.describe(given, Resources.default(), name), Resources.default())
    if array.shape != (shape or (array.size,)):
        raise ShapeError(f"{name} has shape {array.shape}; it must be {shape or '(n,)'}")
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        # An unsigned id keeps its bits, as hashes need.
        converted: NDArray[np.int64] = np.require(array, np.int64, ["C", "A"])
    if array.dtype.kind == "f" and (converted != array).any():
        raise InvalidArgumentError(f"{name} must hold whole numbers")
    return converted


def _torch_of(x: object) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(x, torch.Tensor) else None


def like(x: Any, result: NDArray[Any] | Buffer, out: Any = None, name: str = "out") -> Result:
    """`result` in `out` if that is given, and otherwise as the kind of array that `x` is, on its device."""
    model = x if out is None else out
    if out is not None and tuple(getattr(out, "shape", ())) != result.shape:
        raise ShapeError(f"{name} must be an array of shape {result.shape}")
    if (torch := _torch_of(model)) is not None:
        made = torch.from_dlpack(result) if isinstance(result, Buffer) else torch.from_numpy(result)
    else:
        made = result.to_numpy() if isinstance(result, Buffer) else result
    if out is None:
        return made if torch is None else made.to(model.device)
    if out.dtype != made.dtype:
        raise TypeError(f"{name} must hold {made.dtype}, not {out.dtype}")
    out[...] = made
    return out


class Pointer(Object):
    """What `swig_ptr` gives. Unlike a C pointer it keeps its array alive, and knows where that ends."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array.reshape(-1)


def pointed(pointer: "Pointer | NDArray[Any]", count: int, dtype: Any, name: str) -> NDArray[Any]:
    """A view of the first `count` elements."""
    array = (pointer if isinstance(pointer, Pointer) else swig_ptr(pointer))._array
    if dtype is not None and array.dtype != dtype:
        raise TypeError(f"{name} must point to {np.dtype(dtype)}, not {array.dtype}")
    return array[: _checks.integer(count, f"the number of elements of {name}", 0, len(array))]


@public
def swig_ptr(a: NDArray[Any] | bytes | bytearray) -> Pointer:
    array = np.frombuffer(a, np.uint8) if isinstance(a, bytes | bytearray) else _checks.instance(a, np.ndarray, "a")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InvalidArgumentError("the array must be C-contiguous and aligned")
    return Pointer(array)


@public
def rev_swig_ptr(pointer: Pointer, n: int) -> NDArray[Any]:
    """A view of `n` elements. One of an index's own arrays is a read-only copy."""
    return pointed(pointer, n, None, "pointer")


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


class Vector(Object):
    """A std::vector of numbers inside an object. `copy_array_to_vector` changes it, where the object allows that."""

    def __init__(
        self, name: str, read: Callable[[], NDArray[Any]], write: Callable[[NDArray[Any]], None] | None = None
    ) -> None:
        self._name, self._read, self._write = name, read, write

    def size(self) -> int:
        return self._read().size

    def at(self, n: int) -> Any:
        array = self._read()
        return array.item(_checks.integer(n, "n", 0, array.size - 1))

    def data(self) -> Pointer:
        return Pointer(frozen(self._read()))

    def push_back(self, value: float) -> None:
        self._assign(np.append(self._read(), value).astype(self._read().dtype))

    def clear(self) -> None:
        self._assign(self._read()[:0])

    def _assign(self, array: NDArray[Any]) -> None:
        if self._write is None:
            lacking(f"a way to change {self._name}")
        self._write(array)


def own_vector(name: str, dtype: Any) -> Vector:
    """An empty vector that holds its own values."""
    values = [np.empty(0, dtype)]
    return Vector(name, lambda: values[0], lambda array: values.__setitem__(0, array))


class Items(list[T], Generic[T]):
    """A std::vector of objects."""

    def size(self) -> int:
        return len(self)

    def at(self, n: int) -> T:
        return self[n]


@public
def vector_to_array(v: Vector) -> NDArray[Any]:
    return _checks.instance(v, Vector, "v")._read().flatten()


@public
def copy_array_to_vector(a: NDArray[Any], v: Vector) -> None:
    dtype = _checks.instance(v, Vector, "v")._read().dtype
    if _checks.instance(a, np.ndarray, "a").ndim != 1 or a.dtype != dtype:
        raise ShapeError(f"a has shape {a.shape} and holds {a.dtype}; it must have one axis and hold {dtype}")
    v._assign(a.copy())


def common_ids(first: NDArray[np.int64], second: NDArray[np.int64]) -> int:
    """The number of ids that a row of one array shares with that of the other, over all rows. Negative ones pad."""
    return sum(id >= 0 for a, b in zip(first.tolist(), second.tolist(), strict=True) for id in set(a) & set(b))
