"""Vector transforms."""

import ctypes
import os
import struct
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native, _outline
from .._checks import INT32_MAX
from .._memory import CPU
from .._operands import Array
from .._outline import Record
from . import _arrays
from ._arrays import Result, Vector
from ._constants import METRIC_L2
from ._index import FREE as FREE_INDEX
from ._index import Index
from ._object import Fixed, Native, Object, lacking, positive

FREE = "faiss_VectorTransform_free"


def _handle_of(data: bytes) -> _native.Handle:
    """The C ABI reads a transform only by name. A Python that was built for an old glibc lacks memfd_create."""
    with open(os.memfd_create("transform"), "wb") if hasattr(os, "memfd_create") else TemporaryFile() as file:
        file.write(data)
        file.flush()
        return _abi.take("faiss_read_VectorTransform_fname", FREE, f"/proc/self/fd/{file.fileno()}".encode())


def _record_of(handle: _native.Handle) -> Record:
    """The C ABI writes a transform only in front of an index."""
    width = _abi.value(ctypes.c_int, "faiss_VectorTransform_d_out", handle)
    flat = _native.index_new(width, "Flat", METRIC_L2, CPU, _native.resources_new())
    front = _abi.make("faiss_IndexPreTransform_new_with_transform", FREE_INDEX, handle, flat)
    return _outline.read(front).transforms[0]


class VectorTransform(Object):
    _pointer: _native.Handle
    # Whether an index shares the handle, which can then not be replaced.
    _shared = False
    # For a copy of a transform inside an index: reads that again.
    _source: Callable[[], Record] | None = None

    d_in = Native("VectorTransform", int, ctypes.c_int)
    d_out = Native("VectorTransform", int, ctypes.c_int)

    def _create(self, kind: str, *arguments: object) -> None:
        self._pointer = _abi.make(f"faiss_{kind}_new_with", FREE, *arguments)

    @property
    def _handle(self) -> _native.Handle:
        if self._source is not None and not _abi.value(ctypes.c_int, "faiss_VectorTransform_is_trained", self._pointer):
            self._pointer = _handle_of(self._source().data)
        return self._pointer

    def _record(self) -> Record:
        return _record_of(self._handle)

    def _vector(self, name: str) -> Vector:
        return Vector(f"{type(self).__name__}.{name}", lambda: self._record()[name])

    def _before_change(self, name: str) -> None:
        if self._source is not None:
            lacking(f"{name} for a transform of an index from the factory or a file; build it with IndexPreTransform")

    def __reduce__(self) -> tuple[Callable[[bytes], "VectorTransform"], tuple[bytes]]:
        return from_bytes, (self._record().data,)

    @property
    def is_trained(self) -> bool:
        return bool(_abi.value(ctypes.c_int, "faiss_VectorTransform_is_trained", self._handle))

    def train(self, x: Array) -> None:
        rows = _arrays.floats(x, self.d_in)
        self._before_change("train")
        _abi.call("faiss_VectorTransform_train", self._handle, len(rows), rows)

    def _map(self, function: str, x: Array, d_from: int, d_to: int) -> Result:
        rows = _arrays.floats(x, d_from)
        mapped = np.empty((len(rows), d_to), np.float32)
        _abi.run(function, self._handle, len(rows), rows, mapped)
        return _arrays.like(x, mapped)

    def apply(self, x: Array) -> Result:
        return self._map("faiss_VectorTransform_apply_noalloc", x, self.d_in, self.d_out)

    def apply_py(self, x: Array) -> Result:
        return self.apply(x)

    def reverse_transform(self, x: Array) -> Result:
        return self._map("faiss_VectorTransform_reverse_transform", x, self.d_out, self.d_in)


def _linear(d_in: int, d_out: int, matrix: NDArray[np.float32], bias: NDArray[np.float32], trained: bool) -> bytes:
    arrays = b"".join(struct.pack("<Q", len(array)) + array.tobytes() for array in (matrix, bias))
    return b"LTra" + struct.pack("?", len(bias) > 0) + arrays + struct.pack("<ii?", d_in, d_out, trained)


class LinearTransform(VectorTransform):
    """y = A x + b. Fill `A` and `b` by `copy_array_to_vector`; it counts as trained once it has `A`."""

    is_orthonormal = Native("LinearTransform", bool, ctypes.c_int)

    _wants_bias = False
    # A bias that was given before the matrix.
    _early_bias: NDArray[np.float32] = np.empty(0, np.float32)

    def __init__(self, d_in: int, d_out: int, have_bias: bool = False) -> None:
        empty = self._early_bias
        self._pointer = _handle_of(_linear(positive(d_in, "d_in"), positive(d_out, "d_out"), empty, empty, False))
        self._wants_bias = bool(have_bias)

    @property
    def have_bias(self) -> bool:
        return self._wants_bias or bool(_abi.value(ctypes.c_int, "faiss_LinearTransform_have_bias", self._handle))

    @property
    def A(self) -> Vector:
        return Vector("A", lambda: self._record()["A"], lambda matrix: self._fill(matrix, self._bias()))

    @property
    def b(self) -> Vector:
        return Vector("b", self._bias, lambda bias: self._fill(self._record()["A"], bias))

    def _bias(self) -> NDArray[np.float32]:
        return self._record()["b"] if self.is_trained else self._early_bias

    def _fill(self, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> None:
        self._before_change("a new A or b")
        if self._shared or type(self) not in (LinearTransform, RandomRotationMatrix, OPQMatrix):
            lacking("a way to change A or b of a PCA, of ITQ, or of a transform that is in front of an index")
        if len(bias) > 0 and not self.have_bias:
            lacking("b for a transform that was made without have_bias")
        if len(matrix) == 0:
            self._early_bias = bias
        else:
            self._pointer = _handle_of(_linear(self.d_in, self.d_out, matrix, bias, True))

    def transform_transpose(self, x: Array) -> Result:
        return self._map("faiss_LinearTransform_transform_transpose", x, self.d_out, self.d_in)

    def set_is_orthonormal(self) -> None:
        """`is_orthonormal` is always computed from the matrix."""


class RandomRotationMatrix(LinearTransform):
    def __init__(self, d_in: int, d_out: int) -> None:
        self._create("RandomRotationMatrix", positive(d_in, "d_in"), positive(d_out, "d_out"))

    def init(self, seed: int) -> None:
        """Draws the rotation from NumPy's generator with this seed, so it is not the one that Faiss draws."""
        sides = max(self.d_in, self.d_out), min(self.d_in, self.d_out)
        normal = np.random.default_rng(_checks.integer(seed, "seed")).standard_normal(sides)
        basis, triangle = np.linalg.qr(normal)
        basis *= np.sign(np.diag(triangle))
        self._fill((basis.T if self.d_out < self.d_in else basis).astype(np.float32).ravel(), self._early_bias)


class PCAMatrix(LinearTransform):
    eigen_power = Native("PCAMatrix", float, ctypes.c_float)
    random_rotation = Native("PCAMatrix", bool, ctypes.c_int)
    balanced_bins = Native("PCAMatrix", int, ctypes.c_int, least=0)
    epsilon = Fixed(0.0)

    def __init__(self, d_in: int, d_out: int, eigen_power: float = 0, random_rotation: bool = False) -> None:
        power = ctypes.c_float(_checks.real(eigen_power, "eigen_power"))
        self._create("PCAMatrix", positive(d_in, "d_in"), positive(d_out, "d_out"), power, bool(random_rotation))

    @property
    def mean(self) -> Vector:
        return self._vector("mean")

    @property
    def eigenvalues(self) -> Vector:
        return self._vector("eigenvalues")

    @property
    def PCAMat(self) -> Vector:
        return self._vector("PCAMat")


class OPQMatrix(LinearTransform):
    niter = Native("OPQMatrix", int, ctypes.c_int, least=0)
    niter_pq = Native("OPQMatrix", int, ctypes.c_int, least=0)
    verbose = Fixed(False)

    def __init__(self, d: int, M: int, d2: int = -1) -> None:
        self._create("OPQMatrix", positive(d, "d"), positive(M, "M"), _checks.integer(d2, "d2", -1, INT32_MAX))
        self._subspaces = int(M)

    @property
    def M(self) -> int:
        return self._subspaces


class ITQMatrix(LinearTransform):
    def __init__(self, d: int) -> None:
        self._create("ITQMatrix", positive(d, "d"))


class ITQTransform(VectorTransform):
    do_pca = Native("ITQTransform", bool, ctypes.c_int)

    def __init__(self, d_in: int, d_out: int, do_pca: bool = False) -> None:
        self._create("ITQTransform", positive(d_in, "d_in"), positive(d_out, "d_out"), bool(do_pca))


class RemapDimensionsTransform(VectorTransform):
    def __init__(self, d_in: int, d_out: int, uniform: bool = True) -> None:
        if not isinstance(uniform, int | np.bool_):
            lacking("RemapDimensionsTransform with a map of your own")
        self._create("RemapDimensionsTransform", positive(d_in, "d_in"), positive(d_out, "d_out"), bool(uniform))

    @property
    def map(self) -> Vector:
        return self._vector("map")


class NormalizationTransform(VectorTransform):
    norm = Native("NormalizationTransform", float, ctypes.c_float)

    def __init__(self, d: int, norm: float = 2.0) -> None:
        self._create("NormalizationTransform", positive(d, "d"), ctypes.c_float(_checks.real(norm, "norm")))


class CenteringTransform(VectorTransform):
    def __init__(self, d: int) -> None:
        self._create("CenteringTransform", positive(d, "d"))

    @property
    def mean(self) -> Vector:
        return self._vector("mean")


_BY_TAG: dict[bytes, type[VectorTransform]] = {
    b"LTra": LinearTransform,
    b"rrot": RandomRotationMatrix,
    b"Viqm": ITQMatrix,
    b"Viqt": ITQTransform,
    b"RmDT": RemapDimensionsTransform,
    b"VNrm": NormalizationTransform,
    b"VCnt": CenteringTransform,
    b"Pcam": PCAMatrix,
    b"PcAm": PCAMatrix,
    b"PCAm": PCAMatrix,
}


def from_bytes(data: bytes) -> Any:
    handle = _handle_of(data)
    kind = _BY_TAG.get(data[:4], VectorTransform)
    transform = kind.__new__(kind)
    transform._pointer = handle
    return transform


def view_of(index: Index, number: int, record: Record) -> Any:
    """A read-only copy of a transform inside `index`, which follows its training."""
    transform = from_bytes(record.data)
    transform._source = lambda: index._outline().transforms[number]
    return transform
