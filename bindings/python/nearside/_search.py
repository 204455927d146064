"""Running a search whose queries and options have been checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _vectors
from ._buffer import Buffer
from ._operands import Array, from_numpy
from ._options import MOST_K
from ._streams import Stream
from ._vectors import RESULT_TYPES, Vectors


def nearest(
    index: _native.Handle,
    queries: Vectors,
    k: int,
    options: _native.Options,
    scorer: _native.Handle | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Stream | None = None,
) -> tuple[Any, Any]:
    shape = queries.count, _checks.integer(k, "k", 1, MOST_K)
    results: Sequence[Any] = ()
    outputs = []
    if out is not None:
        results = tuple(out)
        outputs = _vectors.outputs(results, shape, queries.resources)
    elif not queries.on_gpu:
        results = [np.empty(shape, dtype) for dtype in RESULT_TYPES]
        outputs = [from_numpy(result) for result in results]
    with queries.work(stream, options, outputs=outputs) as work:
        addresses = [output.address for output in outputs]
        if not outputs:
            count = shape[0] * shape[1]
            results = [Buffer._over(work.allocate(count * dtype.itemsize), 0, shape, dtype) for dtype in RESULT_TYPES]
            addresses = [result.address for result in results]
        arguments = queries.count, queries.place(work, options), shape[1], addresses[0], addresses[1], options
        if scorer is None:
            _native.index_search(index, *arguments)
        else:
            _native.index_search_by(index, scorer, *arguments)
    return results[0], results[1]


def within(
    index: _native.Handle, queries: Vectors, radius: float, options: _native.Options, stream: Stream | None = None
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
    with queries.work(stream) as work:
        address, bound = queries.place(work, options), _checks.real(radius, "radius")
        limits, distances, ids = _native.index_range_search(index, queries.count, address, bound, options)
    return np.frombuffer(limits, np.int64), np.frombuffer(distances, np.float32), np.frombuffer(ids, np.int64)
