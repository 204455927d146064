"""The indexes with no lists and no index inside."""

import ctypes
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _serial
from .._checks import INT32_MAX
from .._outline import Record
from . import _arrays
from ._arrays import Pointer, Vector
from ._constants import METRIC_L2
from ._index import FREE, Index, from_factory, metric_of
from ._object import Fixed, Native, Object, positive
from ._quantizers import ProductCoded, ScalarQuantizer, new_scalar_index, product_name, scalar_name


class IndexFlatCodes(Index):
    _hits_by_id = True

    @property
    def code_size(self) -> int:
        return self.sa_code_size()

    @property
    def codes(self) -> Vector:
        return Vector("codes", self._codes)

    def _codes(self) -> NDArray[np.uint8]:
        with self._core._gate.closed():
            file, size = _serial.to_bytes(self._handle), self.ntotal * self.code_size
        # The codes end the file, but for a PQ index's search type, sign flag and threshold.
        end = len(file) - (9 if isinstance(self, IndexPQ) else 0)
        return np.frombuffer(file, np.uint8)[end - size : end]


class IndexFlat(IndexFlatCodes):
    def __init__(self, d: int = 0, metric: int = METRIC_L2) -> None:
        self._create("IndexFlat", d, metric_of(metric))

    def _create(self, kind: str, d: int, *metric: int) -> None:
        if _checks.integer(d, "d", 0, INT32_MAX) == 0:
            self._use(_abi.make(f"faiss_{kind}_new", FREE))
        else:
            self._use(_abi.make(f"faiss_{kind}_new_with", FREE, int(d), *metric))

    def get_xb(self) -> Pointer:
        """Points to a read-only copy of the vectors."""
        return Pointer(_arrays.frozen(self.reconstruct_n()))

    def compute_distance_subset(self, n: int, x: Pointer, k: int, distances: Pointer, labels: Pointer) -> None:
        count, width = _checks.integer(n, "n"), _checks.integer(k, "k")
        queries = _arrays.pointed(x, count * self.d, np.float32, "x")
        ids = _arrays.pointed(labels, count * width, np.int64, "labels")
        found = np.empty(len(ids), np.float32)
        _abi.call("faiss_IndexFlat_compute_distance_subset", self._handle, count, queries, width, found, ids)
        _arrays.pointed(distances, len(found), np.float32, "distances")[:] = found


class IndexFlatL2(IndexFlat):
    def __init__(self, d: int = 0) -> None:
        self._create("IndexFlatL2", d)


class IndexFlatIP(IndexFlat):
    def __init__(self, d: int = 0) -> None:
        self._create("IndexFlatIP", d)


class IndexScalarQuantizer(IndexFlatCodes):
    def __init__(self, d: int, qtype: int, metric: int = METRIC_L2) -> None:
        self._use(new_scalar_index(d, qtype, metric))

    @property
    def sq(self) -> ScalarQuantizer:
        return ScalarQuantizer._of(self)


class IndexPQ(IndexFlatCodes, ProductCoded):
    ST_PQ = 0

    do_polysemous_training = Fixed(False)

    def __init__(self, d: int, M: int, nbits: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, product_name(M, nbits), metric))


class IndexLSH(IndexFlatCodes):
    nbits = Native("IndexLSH", int, ctypes.c_int)
    rotate_data = Native("IndexLSH", bool, ctypes.c_int)
    train_thresholds = Native("IndexLSH", bool, ctypes.c_int)

    def __init__(self, d: int, nbits: int, rotate_data: bool = True, train_thresholds: bool = False) -> None:
        shape = positive(d, "d"), positive(nbits, "nbits"), bool(rotate_data), bool(train_thresholds)
        self._use(_abi.make("faiss_IndexLSH_new_with_options", FREE, *shape))


class _Graph(Protocol):
    def _setting(self, name: str) -> int: ...
    def _outline(self) -> Record: ...
    def _set(self, name: str, value: int) -> None: ...


class HNSW(Object):
    """The graph of an HNSW index."""

    check_relative_distance = Fixed(True)
    search_bounded_queue = Fixed(True)

    def __init__(self, index: _Graph) -> None:
        if not hasattr(type(index), "hnsw"):
            raise TypeError(f"index must be an HNSW index, not {type(index).__name__}")
        self._index = index

    @property
    def efSearch(self) -> int:
        return self._index._setting("efSearch")

    @efSearch.setter
    def efSearch(self, value: int) -> None:
        self._index._set("efSearch", positive(value, "efSearch"))

    @property
    def efConstruction(self) -> int:
        return self._index._setting("efConstruction")

    @efConstruction.setter
    def efConstruction(self, value: int) -> None:
        self._index._set("efConstruction", positive(value, "efConstruction"))

    @property
    def entry_point(self) -> int:
        return int(self._index._outline()["entry_point"])

    @property
    def max_level(self) -> int:
        return int(self._index._outline()["max_level"])

    def nb_neighbors(self, layer_no: int) -> int:
        counts = np.diff(self._index._outline()["cum_nneighbor_per_level"])
        return int(counts[_checks.integer(layer_no, "layer_no", 0, len(counts) - 1)])


class IndexHNSW(Index):
    _kind = "HNSW"

    @property
    def hnsw(self) -> HNSW:
        return HNSW(self)


class IndexHNSWFlat(IndexHNSW):
    def __init__(self, d: int, M: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"HNSW{positive(M, 'M')}", metric))


class IndexHNSWSQ(IndexHNSW):
    def __init__(self, d: int, qtype: int, M: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"HNSW{positive(M, 'M')},{scalar_name(qtype)}", metric))


class IndexHNSWPQ(IndexHNSW):
    def __init__(self, d: int, pq_m: int, M: int, pq_nbits: int = 8, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"HNSW{positive(M, 'M')},{product_name(pq_m, pq_nbits)}", metric))
