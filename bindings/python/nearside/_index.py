"""Similarity-search indexes."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _options, _vectors
from ._batch import ARROW_CPU, ArrowBatch, Batch, capsules_of
from ._buffer import Buffer
from ._checks import INT32_MAX, INT64_MAX, INT64_MIN
from ._dtypes import DType
from ._errors import InvalidArgumentError, UnsupportedError
from ._kernels import Distance
from ._memory import CPU
from ._operands import Array, Operand, describe, from_numpy
from ._options import MOST_K, MOST_K_FACTOR, Progress, Where
from ._resources import IndexStatistics, Resources, or_default
from ._selectors import Filter, Selector
from ._share import Share
from ._streams import Stream
from ._vectors import Vectors
from ._work import Work

Metric: TypeAlias = Literal["l2", "inner_product"]
Device: TypeAlias = int | Literal["cpu", "auto"]
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_METRIC_NAMES: dict[int, Metric] = {0: "inner_product", 1: "l2"}
_METRICS: dict[str, int] = {name: number for number, name in _METRIC_NAMES.items()}
_RESULT_TYPES: tuple[DType, DType] = np.dtype(np.float32), np.dtype(np.int64)


def _device_number(device: Device) -> int:
    return (
        _checks.choice(device, {"cpu": CPU, "auto": -2}, "device") if isinstance(device, str) else _checks.gpu(device)
    )


def _columns(vector_column: str | None, id_column: str | None) -> tuple[str | None, str | None]:
    return (
        None if vector_column is None else _checks.text(vector_column, "vector_column"),
        None if id_column is None else _checks.text(id_column, "id_column"),
    )


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The settings that `Index.tune` found, each None if the index lacks it, and what a search took with them."""

    nprobe: int | None
    k_factor: int | None
    recall: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Footprint:
    device_bytes: int
    host_bytes: int


class Index:
    """An index of vectors of `dim` elements, from a description such as "IDMap2,Flat" or "IVF1024,PQ32,RFlat".

    Any thread may call at any time, and a call that fails leaves the index as it was. Vectors are arrays of shape
    (n, dim) of any library, real type and strides. A `timeout` is in seconds.
    """

    def __init__(
        self,
        dim: int,
        description: str = "Flat",
        *,
        metric: Metric = "l2",
        device: Device = "auto",
        resources: Resources | None = None,
    ) -> None:
        resources = or_default(resources)
        handle = _native.index_new(
            _checks.integer(dim, "dim", 1, INT32_MAX),
            _checks.text(description, "description"),
            _checks.choice(metric, _METRICS, "metric"),
            _device_number(device),
            resources._handle,
        )
        self._take(handle, resources)

    def _take(self, handle: _native.Handle, resources: Resources) -> Self:
        self._unguarded = handle
        self._resources = resources
        self._dim, self._metric, self._device = _native.index_facts(handle)
        self._reporting: set[int] = set()
        self._shares: set[_native.Handle] = set()
        return self

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        device: Device = "auto",
        progress: Progress | None = None,
        timeout: float | None = None,
        resources: Resources | None = None,
    ) -> Self:
        """Reads a file of `save`, or of Faiss, straight to `device`. `progress` is as for `train`, in bytes."""
        resources, options = or_default(resources), _options.reporting(progress, timeout, set())
        handle = _native.index_load(_checks.path(path), _device_number(device), resources._handle, options)
        return cls.__new__(cls)._take(handle, resources)

    @classmethod
    def open(
        cls,
        path: Path,
        dim: int | None = None,
        description: str | None = None,
        *,
        metric: Metric | None = None,
        device: Device = "auto",
        timeout: float | None = None,
        resources: Resources | None = None,
    ) -> Self:
        """Opens or creates a durable index, whose changes are on the disk when their calls return.

        A file that exists needs only `path`, and must agree with the rest. It is locked until the index is closed.
        """
        resources, name = or_default(resources), _checks.path(path)
        if description is None and dim is not None and not os.path.exists(name):
            description = "Flat"
        handle = _native.index_open_durable(
            name,
            0 if dim is None else _checks.integer(dim, "dim", 1, INT32_MAX),
            "" if description is None else _checks.text(description, "description"),
            _checks.choice(metric or "l2", _METRICS, "metric"),
            _device_number(device),
            resources._handle,
            _options.reporting(None, timeout, set()),
        )
        index = cls.__new__(cls)._take(handle, resources)
        if metric is not None and description is None and index._metric != _METRICS[metric]:
            index.close()
            raise InvalidArgumentError(f"metric is {metric!r}, but the file has another")
        return index

    @classmethod
    def open_shared(cls, share: bytes, *, resources: Resources | None = None) -> Self:
        """Opens the bytes of another process's `share()`. The index refuses changes, though a copy of it does not."""
        resources = or_default(resources)
        return cls.__new__(cls)._take(
            _native.index_open(resources._handle, _checks.raw_bytes(share, "share")), resources
        )

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def metric(self) -> Metric:
        """A loaded file may have another of Faiss's metrics. It is searched by that, but has no name here."""
        if self._metric not in _METRIC_NAMES:
            raise UnsupportedError(f"the index has Faiss's metric {self._metric}, which has no name in this package")
        return _METRIC_NAMES[self._metric]

    @property
    def device(self) -> int | Literal["cpu"]:
        return "cpu" if self._device == CPU else self._device

    @property
    def resources(self) -> Resources:
        return self._resources

    @property
    def is_trained(self) -> bool:
        return _native.index_is_trained(self._handle)

    def __len__(self) -> int:
        return _native.index_size(self._unguarded)

    def __repr__(self) -> str:
        metric = _METRIC_NAMES.get(self._metric, self._metric)
        return f"<nearside.Index len={len(self)} dim={self.dim} metric={metric!r} device={self.device!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Index cannot be pickled; use save(), share() or copy()")

    def train(
        self,
        vectors: Array,
        *,
        progress: Progress | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Learns transforms, centroids and codes from a sample, unless the index already holds vectors.

        `progress(stage, done, total)` is called each round. An exception from it cancels the call, as does Ctrl-C.
        """
        given, options = self._vectors(vectors, "vectors"), _options.reporting(progress, timeout, self._reporting)
        with given.work(stream) as work:
            _native.index_train(self._handle, given.count, given.place(work, options), options)

    def add(
        self, vectors: Array, ids: Array | None = None, *, timeout: float | None = None, stream: Stream | None = None
    ) -> None:
        """Appends vectors. An IDMap needs `ids`, an IVF index takes them, and the others number vectors from 0."""
        given, options = self._vectors(vectors, "vectors"), _options.plain(timeout)
        labels = None if ids is None else _vectors.id_array(ids, self._resources, given.count)
        address = 0 if labels is None else labels.ctypes.data
        with given.work(stream) as work:
            _native.index_add(self._handle, given.count, given.place(work, options), address, options)

    def upsert(self, vectors: Array, ids: Array, *, timeout: float | None = None, stream: Stream | None = None) -> None:
        """Replaces the vectors of the distinct `ids` that the index has, and appends the others, in one change."""
        given, options = self._vectors(vectors, "vectors"), _options.plain(timeout)
        labels = _vectors.id_array(ids, self._resources, given.count)
        with given.work(stream) as work:
            _native.index_upsert(self._handle, given.count, given.place(work, options), labels.ctypes.data, options)

    def remove(self, ids: Selector | Array) -> int:
        """Removes vectors, and returns how many. An index whose ids are positions numbers the rest again."""
        selector = ids if isinstance(ids, Selector) else Selector.ids(ids)
        return _native.index_remove(self._handle, selector._handle)

    def clear(self) -> None:
        """Drops every vector, and keeps the training."""
        _native.index_clear(self._handle)

    @overload
    def search(
        self,
        queries: NDArray[Any] | Sequence[Sequence[float]],
        k: int,
        *,
        where: Where | None = None,
        nprobe: int | None = None,
        k_factor: int | None = None,
        distance: Distance | None = None,
        out: None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...

    @overload
    def search(
        self,
        queries: Array,
        k: int,
        *,
        where: Where | None = None,
        nprobe: int | None = None,
        k_factor: int | None = None,
        distance: Distance | None = None,
        out: tuple[Array, Array] | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> tuple[Any, Any]: ...

    def search(
        self,
        queries: Array,
        k: int,
        *,
        where: Where | None = None,
        nprobe: int | None = None,
        k_factor: int | None = None,
        distance: Distance | None = None,
        out: tuple[Array, Array] | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> tuple[Any, Any]:
        """Returns the float32 distances and int64 ids of each query's `k` best vectors, best first. Id -1 pads a row.

        For queries on the index's GPU both are buffers there, and the search is only queued. Otherwise they are NumPy
        arrays. `out` gives two contiguous arrays of shape (n, k) to fill and return instead.
        """
        given = self._vectors(queries, "queries")
        shape = given.count, _checks.integer(k, "k", 1, MOST_K)
        options = _options.for_search(given.count, where, nprobe, k_factor, timeout)
        scorer = None if distance is None else _checks.instance(distance, Distance, "distance")._handle
        results: Sequence[Any] = ()
        outputs = []
        if out is not None:
            results = tuple(out)
            outputs = self._outputs(results, shape)
        elif not given.on_gpu:
            results = [np.empty(shape, dtype) for dtype in _RESULT_TYPES]
            outputs = [from_numpy(result) for result in results]
        with given.work(stream, options, outputs=outputs) as work:
            addresses = [output.address for output in outputs]
            if not outputs:
                count = shape[0] * shape[1]
                results = [
                    Buffer._over(work.allocate(count * dtype.itemsize), 0, shape, dtype) for dtype in _RESULT_TYPES
                ]
                addresses = [result.address for result in results]
            arguments = given.count, given.place(work, options), shape[1], addresses[0], addresses[1], options
            if scorer is None:
                _native.index_search(self._handle, *arguments)
            else:
                _native.index_search_by(self._handle, scorer, *arguments)
        return results[0], results[1]

    def range_search(
        self,
        queries: Array,
        radius: float,
        *,
        where: Where | None = None,
        nprobe: int | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
        """Finds each vector whose L2 distance is below `radius`, or whose inner product is above it.

        Returns (limits, distances, ids) on the host. The hits of query i, best first, are limits[i]:limits[i + 1].
        """
        given = self._vectors(queries, "queries")
        options = _options.for_search(given.count, where, nprobe, None, timeout)
        with given.work(stream) as work:
            address = given.place(work, options)
            limits, distances, ids = _native.index_range_search(
                self._handle, given.count, address, _checks.real(radius, "radius"), options
            )
        return np.frombuffer(limits, np.int64), np.frombuffer(distances, np.float32), np.frombuffer(ids, np.int64)

    def add_batch(
        self,
        batch: ArrowBatch,
        *,
        vector_column: str | None = None,
        id_column: str | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """`add` from an Arrow record batch on any device. A null is refused by its row number.

        The vectors are a fixed-size list, by default the only one, and the ids are int64.
        """
        capsules, options = capsules_of(batch), _options.plain(timeout)
        with self._batch_work(capsules, options, stream):
            _native.index_add_batch(self._handle, capsules, _columns(vector_column, id_column), options)

    def search_batch(
        self,
        batch: ArrowBatch,
        k: int,
        *,
        vector_column: str | None = None,
        id_column: str | None = None,
        where: Selector | Filter | None = None,
        nprobe: int | None = None,
        k_factor: int | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Batch:
        """`search` from such a batch. The results are `id_column`, if given, then "labels" and "distances"."""
        if isinstance(where, Sequence):
            raise TypeError("where must be one Selector or Filter for all of a batch")
        capsules, columns = capsules_of(batch), _columns(vector_column, id_column)
        options = _options.for_search(0, where, nprobe, k_factor, timeout)
        k = _checks.integer(k, "k", 1, MOST_K)
        with self._batch_work(capsules, options, stream):
            # The results may be freed on the stream, so they keep it.
            results = _native.index_search_batch(self._handle, capsules, columns, k, options, (stream,))
        return Batch._of(results, None, self._resources)

    def prepare(self, selector: Selector) -> Filter:
        """Evaluates a selector once for many searches. The filter follows later changes of the index."""
        return Filter._of(_native.filter_new(self._handle, _checks.instance(selector, Selector, "selector")._handle))

    def reconstruct(self, ids: int | Array) -> NDArray[np.float32]:
        """The stored vector of one id, or a row for each of several. Codes are decoded."""
        if isinstance(ids, int | np.integer):
            return self.reconstruct([_checks.integer(ids, "id", INT64_MIN)]).reshape(-1)
        labels = _vectors.id_array(ids, self._resources)
        rows = np.empty((len(labels), self._dim), np.float32)
        if len(labels) > 1 and labels[0] < labels[-1] < INT64_MAX and (np.diff(labels) == 1).all():
            _native.index_reconstruct_run(self._handle, int(labels[0]), len(labels), rows.ctypes.data)
        else:
            for label, row in zip(labels.tolist(), rows, strict=True):
                _native.index_reconstruct(self._handle, label, row.ctypes.data)
        return rows

    def set_nprobe(self, nprobe: int) -> None:
        """Sets how many lists an IVF index scans when a search gives no value. The default is 1."""
        _native.index_set(self._handle, "nprobe", _checks.integer(nprobe, "nprobe", 1))

    def set_k_factor(self, k_factor: int) -> None:
        """Sets how many times k candidates an RFlat index re-ranks when a search gives no value. The default is 1."""
        _native.index_set(self._handle, "k_factor_rf", _checks.integer(k_factor, "k_factor", 1, MOST_K_FACTOR))

    def set_ef_search(self, ef_search: int) -> None:
        """Sets how many candidates an HNSW search keeps, which is Faiss's efSearch. The default is 16."""
        _native.index_set(self._handle, "efSearch", _checks.integer(ef_search, "ef_search", 1, INT32_MAX))

    def set_ef_construction(self, ef_construction: int) -> None:
        """Sets how many candidates later adds to an HNSW index keep, which is efConstruction. The default is 40."""
        count = _checks.integer(ef_construction, "ef_construction", 1, INT32_MAX)
        _native.index_set(self._handle, "efConstruction", count)

    def set_ht(self, ht: int) -> None:
        """Makes a PQ search skip codes that differ from the query's in `ht` bits or more. The default, 0, skips none.

        The file of an IVF-PQ index does not keep it.
        """
        _native.index_set(self._handle, "ht", _checks.integer(ht, "ht", 0, INT32_MAX))

    def tune(
        self,
        queries: Array,
        k: int,
        recall: float,
        *,
        exact: "Index | None" = None,
        progress: Progress | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Tuning:
        """Sets the quickest `nprobe` and `k_factor` that reach `recall`. If none do, it only reports the nearest.

        `exact` is a Flat index of the same vectors and ids. IVF-Flat and RFlat indexes need none.
        """
        truth = None if exact is None else _checks.instance(exact, Index, "exact")._handle
        goal = _checks.integer(k, "k", 1, MOST_K), _checks.real(recall, "recall")
        given, options = self._vectors(queries, "queries"), _options.reporting(progress, timeout, self._reporting)
        with given.work(stream) as work:
            address = given.place(work, options)
            nprobe, k_factor, reached, seconds = _native.index_tune(
                self._handle, given.count, address, *goal, truth, options
            )
        return Tuning(nprobe=nprobe or None, k_factor=int(k_factor) or None, recall=reached, seconds=seconds)

    def copy(self, *, device: Device | None = None, resources: Resources | None = None) -> Self:
        """An independent copy, by default on the same device and with the same resources."""
        resources = self._resources if resources is None else or_default(resources)
        number = self._device if device is None else _device_number(device)
        return self.__new__(type(self))._take(_native.index_copy(self._handle, number, resources._handle), resources)

    def save(self, path: Path, *, progress: Progress | None = None, timeout: float | None = None) -> None:
        """Writes the index in Faiss's format. A call that fails or is cancelled leaves an older file whole."""
        _native.index_save(self._handle, _checks.path(path), _options.reporting(progress, timeout, self._reporting))

    def checkpoint(self, *, progress: Progress | None = None, timeout: float | None = None) -> None:
        """Writes every change of a durable index to its file, and empties its log. That also happens by itself."""
        _native.index_checkpoint(self._handle, _options.reporting(progress, timeout, self._reporting))

    def close(self) -> None:
        """Checkpoints a durable index and unlocks its file, as dropping it does. It then refuses changes."""
        _native.index_close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def share(self) -> Share:
        """Lets other processes search the vectors that this Flat GPU index holds now, with no copy."""
        return Share._of(_native.index_share(self._handle), self._shares, None)

    def estimate(self, n: int) -> Footprint:
        """The bytes that an index like this one would charge to its budgets with `n` vectors, excluding scratch."""
        device_bytes, host_bytes = _native.index_estimate(self._handle, _checks.integer(n, "n"))
        return Footprint(device_bytes=device_bytes, host_bytes=host_bytes)

    def reserve(self, n: int) -> None:
        """Makes room for `n` vectors in all."""
        _native.index_reserve(self._handle, _checks.integer(n, "n"))

    def trim(self) -> None:
        """Merges away the dead rows, and frees the room that reserving, growth and removals left unused."""
        _native.index_trim(self._handle)

    def statistics(self) -> IndexStatistics:
        """Reads the counts as of the last finished change, without waiting for one."""
        return IndexStatistics(**_native.index_statistics(self._handle))

    def warm_up(self, n: int, k: int) -> None:
        """Makes the streams, kernels and scratch ready for searches of `n` queries."""
        _native.index_warm_up(self._handle, _checks.integer(n, "n"), _checks.integer(k, "k", 1, MOST_K))

    @property
    def _handle(self) -> _native.Handle:
        # This thread is in a progress callback, whose call holds the index's lock.
        if self._reporting and threading.get_ident() in self._reporting:
            raise RuntimeError("a progress callback cannot use its index")
        return self._unguarded

    def _vectors(self, array: Array, name: str) -> Vectors:
        return Vectors(_vectors.matrix(array, self._resources, name, self._dim), self._resources, self._device, name)

    def _outputs(self, arrays: Sequence[Array], shape: tuple[int, int]) -> list[Operand]:
        if len(arrays) != 2:
            raise InvalidArgumentError(f"out has {len(arrays)} arrays; it must be (distances, ids)")
        outputs = [describe(array, self._resources, "out", in_place=True) for array in arrays]
        for output, dtype, name in zip(outputs, _RESULT_TYPES, ("out[0]", "out[1]"), strict=True):
            if output.dtype != dtype:
                raise TypeError(f"{name} must hold {dtype}, not {output.dtype}")
            if output.shape != shape or output.readonly or not output.is_contiguous():
                raise InvalidArgumentError(f"{name} must be writable, contiguous and of shape {shape}")
        first, second = sorted(outputs, key=lambda output: output.address)
        if first.address + first.nbytes > second.address:
            raise InvalidArgumentError("the arrays of out overlap")
        return outputs

    def _batch_work(self, capsules: tuple[object, object], options: _native.Options, stream: Stream | None) -> Work:
        device = CPU if _native.batch_device_type(capsules) == ARROW_CPU else self._device
        work = Work(self._resources, device, stream, [], capsules, options)
        options.stream = work.stream
        return work
