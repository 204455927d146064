"""k-means."""

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native
from .._checks import INT32_MAX
from .._errors import InvalidArgumentError
from .._operands import Array
from . import _arrays
from ._arrays import Items, Result, Vector
from ._flat import IndexFlatIP, IndexFlatL2
from ._index import Index
from ._object import Fixed, Object, Settings, lacking, positive

_FIELDS = (
    "niter nredo verbose spherical int_centroids update_index frozen_centroids min_points_per_centroid "
    "max_points_per_centroid seed"
)
# The bytes of one FaissClusteringIterationStats.
_STATISTICS_SIZE = 40


class _Parameters(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int) for name in _FIELDS.split()), ("decode_block_size", ctypes.c_size_t)]


class ClusteringParameters(Settings):
    niter: int = 25
    nredo: int = 1
    verbose: bool = False
    spherical: bool = False
    int_centroids: bool = False
    frozen_centroids: bool = False
    # As in Faiss, fewer points only give a warning, and here only with `verbose`.
    min_points_per_centroid: int = 39
    max_points_per_centroid: int = 256
    seed: int = 1234
    update_index = Fixed(False)
    check_input_data_for_NaNs = Fixed(True)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS.split()}


class ClusteringIterationStats(Settings):
    obj: float = 0.0
    time: float = 0.0
    time_search: float = 0.0
    imbalance_factor: float = 0.0
    nsplit: int = 0


_STATISTICS = {
    "obj": ctypes.c_float,
    "time": ctypes.c_double,
    "time_search": ctypes.c_double,
    "imbalance_factor": ctypes.c_double,
    "nsplit": ctypes.c_int,
}


class Clustering(ClusteringParameters):
    d: int
    k: int
    iteration_stats: Items[ClusteringIterationStats]

    def __init__(self, d: int, k: int, cp: ClusteringParameters | None = None) -> None:
        super().__init__(**({} if cp is None else _checks.instance(cp, ClusteringParameters, "cp")._values()))
        self.d, self.k = positive(d, "d"), positive(k, "k")
        self.iteration_stats = Items()
        self._centroids = _arrays.own_vector("centroids", np.float32)

    @property
    def centroids(self) -> Vector:
        """The result. If it holds k centroids beforehand, training starts from those."""
        return self._centroids

    def _new(self) -> _native.Handle:
        values = {name: _checks.integer(it, name, -INT32_MAX, INT32_MAX) for name, it in self._values().items()}
        arguments = positive(self.d, "d"), positive(self.k, "k"), ctypes.byref(_Parameters(**values))
        return _abi.make("faiss_Clustering_new_with_params", "faiss_Clustering_free", *arguments)

    def _start_from(self, handle: _native.Handle, first: NDArray[np.float32], index: Index) -> None:
        """A clustering starts from the centroids of its last training, so it is given one, and those are replaced."""
        if len(first) != self.k * self.d:
            lacking(f"k-means from a part of the centroids; give all {self.k}, or none")
        _abi.call("faiss_Clustering_train", handle, int(self.k), first, index._handle)
        address, count = _abi.lent("faiss_Clustering_centroids", handle)
        ctypes.memmove(address, first.ctypes.data, min(4 * count, first.nbytes))

    def train(self, x: Array, index: Index, weights: Array | None = None) -> None:
        """Clusters on the device and by the metric of `index`, which ends up holding the centroids."""
        if weights is not None:
            lacking("k-means with weights")
        _arrays.matrix(x, self.d)
        if _checks.instance(index, Index, "index").d != self.d:
            raise InvalidArgumentError(f"index has d = {index.d}; it must have d = {self.d}")
        handle, given, options = self._new(), index._vectors(x), _native.Options()
        if self.verbose and given.count < self.k * self.min_points_per_centroid:
            print(f"k-means: {given.count} points are few for {self.k} centroids", file=sys.stderr)
        if self.verbose:
            options.progress = lambda _, done, total: print(f"k-means: iteration {done}/{total}", flush=True)
        with index._core._gate:
            if len(first := self._centroids._read()) > 0:
                self._start_from(handle, first, index)
            with given.work(None) as work:
                _native.clustering_train(handle, given.count, given.place(work, options), index._handle, options)
        self._centroids._assign(_abi.copy_of(*_abi.lent("faiss_Clustering_centroids", handle), np.float32))
        address, count = _abi.lent("faiss_Clustering_iteration_stats", handle)
        self.iteration_stats = Items(_statistics(address + i * _STATISTICS_SIZE) for i in range(count))


def _statistics(address: int) -> ClusteringIterationStats:
    prefix = "faiss_ClusteringIterationStats_"
    return ClusteringIterationStats(
        **{name: _abi.value(it, prefix + name, address) for name, it in _STATISTICS.items()}
    )


class Kmeans(Object):
    """k-means in one step. The keywords are the fields of ClusteringParameters, and `gpu`."""

    d: int
    k: int
    gpu: bool | int
    cp: ClusteringParameters
    index: Any
    centroids: Any = None
    obj: Any = None
    iteration_stats: Any = None

    def __init__(self, d: int, k: int, *, gpu: bool | int = False, **kwargs: Any) -> None:
        self.d, self.gpu, self.cp = positive(d, "d"), gpu, ClusteringParameters(**kwargs)
        self.reset(k)
        self.set_index()

    def reset(self, k: int | None = None) -> None:
        if k is not None:
            self.k = positive(k, "k")
        self.centroids = self.obj = self.iteration_stats = None

    def set_index(self) -> None:
        """Makes the index that assigns vectors: on GPU 0 if `gpu` is set and there is one."""
        self.index = (IndexFlatIP if self.cp.spherical else IndexFlatL2)(self.d)
        if self.gpu and _native.device_count() > 0:
            self.index._use(self.index._core.copy(device=0)._handle)

    def train(self, x: Array, weights: Array | None = None, init_centroids: Array | None = None) -> float:
        """Returns the objective of the last iteration."""
        clustering = Clustering(self.d, self.k, self.cp)
        if init_centroids is not None:
            clustering.centroids._assign(_arrays.floats(init_centroids, self.d, "init_centroids").flatten())
        clustering.train(x, self.index, weights)
        self.centroids = clustering.centroids._read().reshape(self.k, self.d)
        self.iteration_stats = [{name: getattr(it, name) for name in _STATISTICS} for it in clustering.iteration_stats]
        self.obj = np.array([it["obj"] for it in self.iteration_stats])
        return float(self.obj[-1]) if len(self.obj) > 0 else 0.0

    def assign(self, x: Array) -> tuple[Result, Result]:
        """The distance to each vector's nearest centroid, and that centroid's number."""
        if self.centroids is None:
            raise InvalidArgumentError("there are no centroids yet; call train first")
        # The caller may have changed or replaced the centroids.
        centroids = _arrays.floats(self.centroids, self.d, "centroids")
        if not np.array_equal(centroids, self.index.reconstruct_n()):
            self.index.reset()
            self.index.add(centroids)
        distances, ids = self.index.search(x, 1)
        return distances.reshape(-1), ids.reshape(-1)
