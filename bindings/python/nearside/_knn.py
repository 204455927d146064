"""The k-NN graph of a set of vectors."""

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _options, _vectors
from ._index import Index, Metric
from ._operands import Array
from ._options import MOST_K, Progress
from ._placement import Device
from ._resources import Resources, or_default
from ._streams import Stream

_APPROXIMATE, _UNIT_LENGTH = 1, 2


def knn_graph(
    vectors: Array,
    k: int,
    *,
    metric: Metric = "l2",
    exact: bool = True,
    device: Device = "auto",
    progress: Progress | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
    resources: Resources | None = None,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns (distances, ids) of shape (n, k): each vector's best among the others, as a search gives them.

    Unless `exact`, many vectors are each compared only with those around their k-means cell, which misses a few.
    """
    resources = or_default(resources)
    operand = _vectors.matrix(vectors, resources, "vectors")
    index = Index(operand.shape[1], metric=metric, device=device, resources=resources)
    given = _vectors.Vectors(operand, resources, index._device, "vectors")
    shape = given.count, _checks.integer(k, "k", 1, MOST_K)
    distances, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
    flags = (0 if exact else _APPROXIMATE) | (_UNIT_LENGTH if metric == "cosine" else 0)
    options = _options.reporting(progress, timeout, index._reporting)
    with given.work(stream) as work:
        rows = given.count, given.place(work, options)
        outputs = distances.ctypes.data, ids.ctypes.data
        _native.knn_graph(index._handle, resources._handle, *rows, shape[1], flags, *outputs, options)
    return distances, ids
