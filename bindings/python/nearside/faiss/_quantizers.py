"""Scalar and product quantizers, alone or inside an index."""

import ctypes
import struct
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks
from .._errors import InvalidArgumentError
from .._operands import Array
from .._outline import SCALAR_NAMES
from ._arrays import Result, Vector
from ._constants import METRIC_L2
from ._index import FREE, Index, from_factory, metric_of, wrap
from ._object import Fixed, Native, Object, lacking, positive


def new_scalar_index(d: int, qtype: int, metric: int) -> Any:
    arguments = positive(d, "d"), _checks.integer(qtype, "qtype", 0, 255), metric_of(metric)
    return _abi.make("faiss_IndexScalarQuantizer_new_with", FREE, *arguments)


def scalar_name(qtype: int) -> str:
    if _checks.integer(qtype, "qtype", 0, 255) not in SCALAR_NAMES:
        lacking(f"a graph over codes of the scalar type {qtype}")
    return SCALAR_NAMES[qtype]


def product_name(M: int, nbits: int) -> str:
    return f"PQ{positive(M, 'M')}x{positive(nbits, 'nbits')}"


class LibraryClustering(Object):
    """The `cp` of a k-means whose settings the library chooses. It never warns of too few points."""

    min_points_per_centroid: int = 39


class Quantizer(Object):
    """The quantizer of an index. One that stands alone has an empty index to itself."""

    _index: Index

    @classmethod
    def _of(cls, index: Index) -> Self:
        quantizer = cls.__new__(cls)
        quantizer._index = index
        return quantizer

    @property
    def d(self) -> int:
        return self._index.d

    def _trained(self) -> NDArray[np.float32]:
        trained: NDArray[np.float32] = self._index._outline()["trained"]
        return trained

    def _codec(self) -> Index:
        """An index with no lists that has this quantizer."""
        if self._index._kind != "IVF":
            return self._index
        if not self._index.is_trained:
            raise InvalidArgumentError("the index is not trained")
        codec = self._blank()
        codec.train(np.zeros((max(256, getattr(self, "ksub", 0)), self.d), np.float32))
        if len(trained := self._trained()) > 0:
            codec._rewrite({"trained": trained.tobytes()}, "the training")
        return codec

    def _blank(self) -> Index:
        raise NotImplementedError

    def train(self, x: Array) -> None:
        if self._index._kind == "IVF" or self._index.ntotal > 0:
            lacking("a way to train the quantizer of an IVF index, or of one that holds vectors; train the index")
        self._index.train(x)

    def compute_codes(self, x: Array) -> Result:
        return self._codec().sa_encode(x)

    def decode(self, codes: Array) -> Result:
        return self._codec().sa_decode(codes)


class ScalarQuantizer(Quantizer):
    QT_8bit = 0
    QT_4bit = 1
    QT_8bit_uniform = 2
    QT_4bit_uniform = 3
    QT_fp16 = 4
    QT_8bit_direct = 5
    QT_6bit = 6
    QT_bf16 = 7
    QT_8bit_direct_signed = 8
    QT_0bit = 9
    QT_1bit_tqmse = 10
    QT_2bit_tqmse = 11
    QT_3bit_tqmse = 12
    QT_4bit_tqmse = 13
    QT_8bit_tqmse = 14
    RS_minmax = 0
    RS_meanstd = 1
    RS_quantiles = 2
    RS_optim = 3

    qtype = Native("ScalarQuantizer", int, ctypes.c_int)
    bits = Native("ScalarQuantizer", int, ctypes.c_size_t)
    code_size = Native("ScalarQuantizer", int, ctypes.c_size_t)
    rangestat = Native("ScalarQuantizer", int, ctypes.c_int, least=0)
    rangestat_arg = Native("ScalarQuantizer", float, ctypes.c_float, least=0)

    def __init__(self, d: int, qtype: int) -> None:
        self._index = wrap(new_scalar_index(d, qtype, METRIC_L2))

    @property
    def _handle(self) -> object:
        kind = "IndexIVFScalarQuantizer" if self._index._kind == "IVF" else "IndexScalarQuantizer"
        return _Borrowed(_abi.value(ctypes.c_void_p, f"faiss_{kind}_sq", self._index._handle), self._index._handle)

    def _before_change(self, name: str) -> None:
        pass

    def _blank(self) -> Index:
        return ScalarQuantizer(self.d, self.qtype)._index

    @property
    def trained(self) -> Vector:
        return Vector("ScalarQuantizer.trained", self._trained)


class _Borrowed(ctypes.c_void_p):
    """A pointer that keeps its owner alive."""

    def __init__(self, address: int, owner: object) -> None:
        super().__init__(address)
        self._owner = owner


class ProductQuantizer(Quantizer):
    verbose = Fixed(False)

    _index: "ProductCoded"

    def __init__(self, d: int, M: int, nbits: int) -> None:
        self._index = wrap(from_factory(d, product_name(M, nbits), METRIC_L2))

    def _blank(self) -> Index:
        return ProductQuantizer(self.d, self.M, self.nbits)._index

    @property
    def cp(self) -> LibraryClustering:
        if self._index._pq_cp is None:
            self._index._pq_cp = LibraryClustering()
        return self._index._pq_cp

    @property
    def M(self) -> int:
        return int(self._index._outline()["M"])

    @property
    def nbits(self) -> int:
        return int(self._index._outline()["nbits"])

    @property
    def dsub(self) -> int:
        return self.d // self.M

    @property
    def ksub(self) -> int:
        return 1 << self.nbits

    @property
    def code_size(self) -> int:
        return (self.M * self.nbits + 7) // 8

    @property
    def centroids(self) -> Vector:
        return Vector("ProductQuantizer.centroids", self._trained, self._set_centroids)

    def _copy(self, other: "ProductQuantizer") -> None:
        if (_checks.instance(other, ProductQuantizer, "pq").d, other.M, other.nbits) != (self.d, self.M, self.nbits):
            lacking("a way to change the shape of an index's product quantizer")
        if other._index.is_trained:
            self._set_centroids(other._trained())
        elif self._index.is_trained:
            lacking("a way to undo the training of an index")

    def _set_centroids(self, values: NDArray[np.float32]) -> None:
        """Makes the index count as trained, which for IVF needs the centroids of the lists first."""
        if len(values) != self.d * self.ksub:
            raise InvalidArgumentError(f"there are {len(values)} values for centroids that hold {self.d * self.ksub}")
        self._index._rewrite({"trained": values.tobytes(), "is_trained": struct.pack("?", True)}, "pq.centroids")


class ProductCoded(Index):
    """An index whose codes come from a product quantizer."""

    _pq_cp: LibraryClustering | None = None

    @property
    def pq(self) -> ProductQuantizer:
        return ProductQuantizer._of(self)

    @pq.setter
    def pq(self, pq: ProductQuantizer) -> None:
        self.pq._copy(pq)
