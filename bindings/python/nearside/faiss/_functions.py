"""Functions on arrays, and on the process."""

import ctypes
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native
from .._errors import InvalidArgumentError
from .._memory import CPU
from .._operands import Array
from .._resources import Resources
from . import _arrays
from ._arrays import Pointer, Result
from ._binary import IndexBinaryFlat
from ._constants import METRIC_INNER_PRODUCT, METRIC_L2, METRIC_Lp
from ._flat import IndexFlat
from ._gpu import StandardGpuResources
from ._index import Index, metric_of, wrap
from ._object import Object, ShapeError, positive, public


def is_similarity_metric(metric_type: int) -> bool:
    return metric_type == METRIC_INNER_PRODUCT


@public
def normalize_L2(x: Any) -> None:
    """Scales each row of a float32 array or tensor to unit length, in place. A row of zeros stays as it is."""
    operand = _arrays.matrix(x, None)
    if operand.dtype != np.float32 or not hasattr(x, "shape"):
        raise TypeError("x must be an array of float32, since it is changed in place")
    if operand.readonly:
        raise InvalidArgumentError("x is read-only")
    rows = _arrays.floats(x, None)
    if rows.size > 0:
        _abi.run("faiss_fvec_renorm_L2", rows.shape[1], len(rows), rows)
    if rows.ctypes.data != operand.address:
        _arrays.like(x, rows, x)


def _exact(xb: Array, metric: int, metric_arg: float, place: tuple[int, Resources] | None = None) -> Index:
    d = _arrays.matrix(xb, None, "xb").shape[1]
    if place is None:
        index: Index = IndexFlat(positive(d, "d"), metric)
    else:
        index = wrap(_native.index_new(positive(d, "d"), "Flat", metric_of(metric), place[0], place[1]._handle))
    if metric == METRIC_Lp:
        index.metric_arg = metric_arg
    index.add(xb)
    return index


@public
def knn(xq: Array, xb: Array, k: int, metric: int = METRIC_L2, metric_arg: float = 0.0) -> tuple[Result, Result]:
    """Exact search with no index. It runs where NEARSIDE_DEVICE says, on a copy of `xb`."""
    return _exact(xb, metric, metric_arg).search(xq, k)


@public
def knn_gpu(
    res: StandardGpuResources,
    xq: Array,
    xb: Array,
    k: int,
    D: Result = None,
    I: Result = None,
    metric: int = METRIC_L2,
    device: int = -1,
) -> tuple[Result, Result]:
    """`knn` on a GPU: by default the one that holds `xb`, or else GPU 0."""
    number = max(_arrays.matrix(xb, None, "xb").device, 0) if device == -1 else _checks.gpu(device)
    place = number, _checks.instance(res, StandardGpuResources, "res")._resources
    return _exact(xb, metric, 0, place).search(xq, k, D=D, I=I)


@public
def knn_hamming(xq: Array, xb: Array, k: int) -> tuple[Result, Result]:
    index = IndexBinaryFlat(8 * _arrays.matrix(xb, None, "xb").shape[1])
    index.add(xb)
    return index.search(xq, k)


@public
def pairwise_distances(xq: Array, xb: Array, metric: int = METRIC_L2, metric_arg: float = 0.0) -> Result:
    """The distance from each row of `xq` to each of `xb`, with the bits that a search gives."""
    base = _arrays.floats(xb, None, "xb")
    queries = _arrays.floats(xq, base.shape[1], "xq")
    (count, d), table = base.shape, np.full((len(queries), len(base)), np.nan, np.float32)
    if table.size > 0 and metric == METRIC_L2:
        _abi.run("faiss_pairwise_L2sqr_with_defaults", d, len(queries), queries, count, base, table)
    elif metric == METRIC_INNER_PRODUCT:
        for query, row in zip(queries, table, strict=True):
            _abi.run("faiss_fvec_inner_products_ny", row, query, base, d, count)
    elif table.size > 0:
        distances, ids = _exact(base, metric, metric_arg, (CPU, Resources.default())).search(queries, count)
        rows, ranks = np.nonzero(ids >= 0)
        table[rows, ids[rows, ranks]] = distances[rows, ranks]
    return _arrays.like(xq, table)


def _best(values: NDArray[np.float32], k: int, keep_max: bool) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    width = positive(k, "k")
    order = np.argsort(-values if keep_max else values, axis=1, kind="stable")[:, :width]
    worst = np.finfo(np.float32).min if keep_max else np.finfo(np.float32).max
    padding = (0, 0), (0, width - order.shape[1])
    best = np.take_along_axis(values, order, 1)
    return np.pad(best, padding, constant_values=worst), np.pad(order, padding, constant_values=-1)


@public
def kmin(array: Array, k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    return _best(_arrays.floats(array, None, "array"), k, keep_max=False)


@public
def kmax(array: Array, k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    return _best(_arrays.floats(array, None, "array"), k, keep_max=True)


@public
def merge_knn_results(
    Dall: NDArray[Any], Iall: NDArray[np.int64], keep_max: bool = False
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Merges results of shape (shards, n, k) into ones of shape (n, k)."""
    if np.ndim(Dall) != 3 or np.shape(Dall) != np.shape(Iall):
        raise ShapeError(f"Dall has shape {np.shape(Dall)} and Iall {np.shape(Iall)}; both must be (shards, n, k)")
    return _merged(np.hstack(list(Dall)), np.hstack(list(Iall)), np.shape(Dall)[2], keep_max)


def _merged(
    distances: NDArray[Any], ids: NDArray[np.int64], k: int, keep_max: bool
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    order = np.lexsort((-distances if keep_max else distances, ids == -1))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)


class ResultHeap(Object):
    """Keeps the `k` best of several results for the same `nq` queries, in `D` and `I`."""

    D: NDArray[np.float32]
    I: NDArray[np.int64]

    def __init__(self, nq: int, k: int, keep_max: bool = False) -> None:
        self.D, self.I = _best(np.empty((_checks.integer(nq, "nq"), 0), np.float32), k, keep_max)
        self._keep_max = keep_max

    def add_result(self, D: Array, I: Array) -> None:
        self.add_result_subset(np.arange(len(self.D)), D, I)

    def add_result_subset(self, subset: Array, D: Array, I: Array) -> None:
        """Takes results for the queries `subset`. `I` may be one row for all of them."""
        rows, distances = _arrays.ids(subset, name="subset"), _arrays.floats(D, None, "D")
        ids = np.broadcast_to(np.asarray(I, np.int64), distances.shape)
        joined = np.hstack([self.D[rows], distances]), np.hstack([self.I[rows], ids])
        self.D[rows], self.I[rows] = _merged(*joined, self.D.shape[1], self._keep_max)

    def finalize(self) -> None:
        """The results are always in order."""


@public
def eval_intersection(I1: Array, I2: Array) -> int:
    first, second = (_arrays.ids(it, _arrays.matrix(it, None, "I").shape) for it in (I1, I2))
    return _arrays.common_ids(first, second)


@public
def ranklist_intersection_size(k1: int, v1: Pointer, k2: int, v2: Pointer) -> int:
    first, second = _arrays.pointed(v1, k1, np.int64, "v1"), _arrays.pointed(v2, k2, np.int64, "v2")
    return _arrays.common_ids(first[None], second[None])


@public
def imbalance_factor(n: int, k: int, assign: Pointer) -> float:
    """The expected size of a vector's cluster, over that of `k` equal clusters."""
    sizes = np.unique(_arrays.pointed(assign, positive(n, "n"), np.int64, "assign"), return_counts=True)[1]
    return positive(k, "k") * float(np.square(sizes / n).sum())


def rand(n: int | tuple[int, ...], seed: int = 12345) -> NDArray[np.float32]:
    """These three draw from NumPy's generator, so their numbers are not Faiss's."""
    return np.random.default_rng(seed).random(n, np.float32)


def randn(n: int | tuple[int, ...], seed: int = 12345) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(n, np.float32)


def randint(n: int | tuple[int, ...], seed: int = 12345, vmax: int | None = None) -> NDArray[np.int64]:
    return np.random.default_rng(seed).integers(2**62 if vmax is None else vmax, size=n, dtype=np.int64)


_thread_limit = [0]


def omp_get_max_threads() -> int:
    return _thread_limit[0] or len(os.sched_getaffinity(0))


@public
def omp_set_num_threads(num_threads: int) -> None:
    """Limits the threads of each later call, whichever thread makes it. No result depends on their number."""
    _thread_limit[0] = positive(num_threads, "num_threads")
    _abi.run("faiss_set_omp_threads", _thread_limit[0])


class _IVFCounts(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("nq", "nlist", "ndis", "nheap_updates")),
        *((name, ctypes.c_double) for name in ("quantization_time", "search_time")),
    )


def _ivf_counts() -> _IVFCounts:
    return _IVFCounts.from_address(_abi.value(ctypes.c_void_p, "faiss_get_indexIVF_stats"))


class IndexIVFStats(Object):
    """Totals over the searches of IVF indexes on the CPU: queries, lists, vectors scanned and milliseconds."""

    nq = property(lambda _: _ivf_counts().nq)
    nlist = property(lambda _: _ivf_counts().nlist)
    ndis = property(lambda _: _ivf_counts().ndis)
    search_time = property(lambda _: _ivf_counts().search_time)

    def reset(self) -> None:
        _abi.run("faiss_IndexIVFStats_reset", ctypes.byref(_ivf_counts()))


class GlobalVariables(Object):
    indexIVF_stats = IndexIVFStats()
    # These tune Faiss's exact search, and change nothing here.
    distance_compute_blas_threshold: int = 128_000
    distance_compute_blas_query_bs: int = 4096
    distance_compute_blas_database_bs: int = 1024
    distance_compute_min_k_reservoir: int = 100


cvar = GlobalVariables()


def get_compile_options() -> str:
    return "NEARSIDE GPU" if _native.device_count() > 0 else "NEARSIDE"


def interface_version() -> str:
    return str(_abi.value(ctypes.c_char_p, "faiss_get_version").decode())
