"""Similarity-search indexes."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _abi, _checks, _contents, _native, _options, _outline, _placement, _search, _serial, _tables, _vectors
from ._batch import ARROW_CPU, Batch
from ._checks import INT32_MAX, INT64_MAX, INT64_MIN, Bytes, Path
from ._documents import search_documents, tune_documents, upsert_documents
from ._errors import InvalidArgumentError, UnsupportedError, reworded
from ._findings import Footprint, Tuning
from ._gate import Gate
from ._kernels import Distance
from ._memory import CPU
from ._operands import Array
from ._options import MOST_K, MOST_K_FACTOR, Progress, Where
from ._placement import Device
from ._resources import IndexStatistics, Resources, or_default
from ._selectors import Filter, Selector
from ._share import Share
from ._streams import Stream
from ._tables import ArrowData
from ._vectors import Vectors
from ._work import Work

Metric: TypeAlias = Literal["l2", "inner_product", "cosine"]

_METRIC_NAMES: dict[int, Metric] = {0: "inner_product", 1: "l2"}
_METRICS: dict[str, int] = {name: number for number, name in _METRIC_NAMES.items()} | {"cosine": 0}
_PLACES = {"device": 0, "host": 1}
# An add with progress stores this many vectors at a time: enough to fill a GPU, and seconds of work for HNSW.
_ADD_STEP = 65_536


def _with_metric(description: str, metric: Metric | None) -> str:
    """The description, with L2norm in it if the metric is cosine."""
    parts = _checks.text(description, "description").split(",")
    if metric == "cosine" and not {"L2norm", "L2Norm"} & set(parts):
        parts.insert(parts[0].startswith("IDMap"), "L2norm")
    return ",".join(parts)


class Index:
    """An index of vectors of `dim` elements, from a description such as "IDMap2,Flat" or "IVF1024,PQ32,RFlat".

    Any thread may call at any time, and a call that fails leaves the index as it was. Vectors are arrays of shape
    (n, dim) of any library, real type and strides. A `timeout` is in seconds. The metric "cosine" is the inner
    product behind the transform L2norm.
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
        description = _with_metric(description, metric)
        shape = _checks.integer(dim, "dim", 1, 65_536), description, _checks.choice(metric, _METRICS, "metric")
        with reworded():
            handle = _native.index_new(*shape, _placement.number_of(device), resources._handle)
        self._take(handle, resources, description, metric == "cosine")

    def _take(self, handle: _native.Handle, resources: Resources, description: str = "", cosine: bool = False) -> Self:
        self._unguarded = handle
        self._resources = resources
        self._dim, self._metric, self._device = _native.index_facts(handle)
        self._reporting: set[int] = set()
        self._shares: set[_native.Handle] = set()
        self._gate = Gate()
        self._description, self._cosine = description, cosine
        return self

    def _like(self, handle: _native.Handle, resources: Resources) -> Self:
        return self.__new__(type(self))._take(handle, resources, self._description, self._cosine)

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        device: Device = "auto",
        rerank_in_file: bool = False,
        progress: Progress | None = None,
        timeout: float | None = None,
        resources: Resources | None = None,
    ) -> Self:
        """Reads a file of `save`, or of Faiss, straight to `device`. `progress` is as for `train`, in bytes.

        With `rerank_in_file`, the rows that re-rank stay in the file, which is mapped.
        """
        resources, options = or_default(resources), _options.reporting(progress, timeout, set())
        place = _checks.path(path), _placement.number_of(device), resources._handle
        handle = _native.index_load(*place, options, bool(rerank_in_file))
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
            "" if description is None else _with_metric(description, metric),
            _checks.choice(metric or "l2", _METRICS, "metric"),
            _placement.number_of(device),
            resources._handle,
            _options.reporting(None, timeout, set()),
        )
        index = cls.__new__(cls)._take(handle, resources, cosine=metric == "cosine")
        if metric is not None and description is None and not index._ranks_by(metric):
            index.close()
            raise InvalidArgumentError(f"metric is {metric!r}, but the file has another")
        return index

    def _ranks_by(self, metric: Metric) -> bool:
        return self._metric == _METRICS[metric] and (metric != "cosine" or "L2norm" in self.description.split(","))

    @classmethod
    def from_bytes(cls, data: Bytes, *, device: Device = "auto", resources: Resources | None = None) -> Self:
        """`load` from the bytes of `to_bytes`, or of Faiss's serialize_index."""
        resources, source = or_default(resources), _serial.source_of(_checks.raw_bytes(data, "data"))
        return cls.__new__(cls)._take(_serial.read(source, _placement.number_of(device), resources._handle), resources)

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
        """A file keeps "cosine" as "inner_product" with L2norm. Faiss's other metrics work, but have no name here."""
        if self._metric not in _METRIC_NAMES:
            raise UnsupportedError(f"the index has Faiss's metric {self._metric}, which has no name in this package")
        return "cosine" if self._cosine else _METRIC_NAMES[self._metric]

    @property
    def description(self) -> str:
        """The description that makes an empty index like this one, also if this came from a file."""
        self._description = self._description or _contents.description(self._handle)
        return self._description

    @property
    def member_count(self) -> int:
        """The number of shards or replicas, or 0 for an index that does not come from `distribute`."""
        return _outline.member_count(self._handle)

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
        metric = "cosine" if self._cosine else _METRIC_NAMES.get(self._metric, self._metric)
        return f"<nearside.Index len={len(self)} dim={self.dim} metric={metric!r} device={self.device!r}>"

    def __contains__(self, id: int, /) -> bool:
        """The first call builds a table of the ids, unless they are positions or the index keeps one."""
        return _contents.has(self._handle, _checks.integer(id, "id", INT64_MIN))

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[bytes, Device, str, bool]]:
        return self._unpickle, (self.to_bytes(), self.device, self._description, self._cosine)

    @classmethod
    def _unpickle(cls, data: bytes, device: Device, description: str, cosine: bool) -> Self:
        index = cls.from_bytes(data, device=_placement.after_unpickling(device))
        index._description, index._cosine = description, cosine
        return index

    def ids(self) -> NDArray[np.int64]:
        """The id of each vector: in stored order, or for IVF with no IDMap ascending. It waits for running changes."""
        with self._changing().closed():
            return _contents.ids(self._handle)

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
        self,
        vectors: Array,
        ids: Array | None = None,
        *,
        progress: Progress | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Appends vectors. An IDMap needs `ids`, an IVF index takes them, and the others number vectors from 0.

        With `progress` the add is one change for each 65,536 vectors, and `progress("adding", done, total)` follows
        each. If the call then fails, or `progress` raises, the vectors that were reported as done stay.
        """
        given, deadline = self._vectors(vectors, "vectors"), _options.Deadline(timeout)
        labels = None if ids is None else _vectors.id_array(ids, self._resources, given.count)
        _options.check_callable(progress)
        if progress is None or given.count == 0:
            return self._add(given, labels, timeout, stream)
        for start in range(0, given.count, _ADD_STEP):
            stop = min(start + _ADD_STEP, given.count)
            self._add(given.rows(start, stop), None if labels is None else labels[start:stop], deadline.left(), stream)
            progress("adding", stop, given.count)

    def _add(self, given: Vectors, ids: NDArray[np.int64] | None, timeout: float | None, stream: Stream | None) -> None:
        address, options = 0 if ids is None else ids.ctypes.data, _options.plain(timeout)
        with self._changing(), given.work(stream) as work:
            _native.index_add(self._handle, given.count, given.place(work, options), address, options)

    def merge(self, other: "Index") -> None:
        """Adds all vectors of `other`, which stays as it is, with their ids if it has ids of its own.

        Float32 vectors go into any index of the same metric. Codes go only into an index with the same training.
        """
        target, source = self._handle, _checks.instance(other, Index, "other")._handle
        if other is self:
            raise InvalidArgumentError("other is this index")
        with self._changing():
            if _contents.copy_lists(target, source) or _contents.copy_codes(target, source):
                return
        with other._gate.closed():
            rows, labels = _contents.rows_to_merge(target, source)
        self.add(rows, labels)

    def upsert(self, vectors: Array, ids: Array, *, timeout: float | None = None, stream: Stream | None = None) -> None:
        """Replaces the vectors of the distinct `ids` that the index has, and appends the others, in one change."""
        given, options = self._vectors(vectors, "vectors"), _options.plain(timeout)
        labels = _vectors.id_array(ids, self._resources, given.count)
        with self._changing(), given.work(stream) as work:
            _native.index_upsert(self._handle, given.count, given.place(work, options), labels.ctypes.data, options)

    def remove(self, ids: Selector | Array) -> int:
        """Removes vectors, and returns how many. An index whose ids are positions numbers the rest again."""
        selector = ids if isinstance(ids, Selector) else Selector.ids(ids)
        with self._changing():
            return _native.index_remove(self._handle, selector._handle)

    def clear(self) -> None:
        """Drops every vector, and keeps the training."""
        with self._changing():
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
        ef_search: int | None = None,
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
        ef_search: int | None = None,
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
        ef_search: int | None = None,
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
        options = _options.for_search(given.count, where, nprobe, k_factor, self._width(ef_search), timeout)
        scorer = None if distance is None else _checks.instance(distance, Distance, "distance")._handle
        return _search.nearest(self._handle, given, k, options, scorer, out, stream)

    def range_search(
        self,
        queries: Array,
        radius: float,
        *,
        where: Where | None = None,
        nprobe: int | None = None,
        ef_search: int | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
        """Finds each vector whose L2 distance is below `radius`, or whose inner product is above it.

        Returns (limits, distances, ids) on the host. The hits of query i, best first, are limits[i]:limits[i + 1].
        """
        given = self._vectors(queries, "queries")
        options = _options.for_search(given.count, where, nprobe, None, self._width(ef_search), timeout)
        return _search.within(self._handle, given, radius, options, stream)

    def add_batch(
        self,
        batch: ArrowData,
        *,
        vector_column: str | None = None,
        id_column: str | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """`add` from an Arrow table, or a record batch on any device, in one change. A null is refused by its row.

        The vectors are a column of lists, by default the only one that could be, and the ids are integers.
        """
        capsules, columns = _tables.export(batch, self._dim, vector_column, id_column)
        options = _options.plain(timeout)
        with self._changing(), self._batch_work(capsules, options, stream):
            _native.index_add_batch(self._handle, capsules, columns, options)

    def search_batch(
        self,
        batch: ArrowData,
        k: int,
        *,
        vector_column: str | None = None,
        id_column: str | None = None,
        where: Selector | Filter | None = None,
        nprobe: int | None = None,
        k_factor: int | None = None,
        ef_search: int | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> Batch:
        """`search` from such a batch. The results are `id_column`, if given, then "labels" and "distances"."""
        if isinstance(where, Sequence):
            raise TypeError("where must be one Selector or Filter for all of a batch")
        capsules, columns = _tables.export(batch, self._dim, vector_column, id_column)
        options = _options.for_search(0, where, nprobe, k_factor, self._width(ef_search), timeout)
        k = _checks.integer(k, "k", 1, MOST_K)
        with self._batch_work(capsules, options, stream):
            # The results may be freed on the stream, so they keep it.
            results = _native.index_search_batch(self._handle, capsules, columns, k, options, (stream,))
        return Batch._of(results, None, self._resources)

    search_documents = search_documents
    upsert_documents = upsert_documents
    tune_documents = tune_documents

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
        self._set("nprobe", _checks.integer(nprobe, "nprobe", 1))

    def set_k_factor(self, k_factor: int) -> None:
        """Sets how many times k candidates an RFlat index re-ranks when a search gives no value. The default is 1."""
        self._set("k_factor_rf", _checks.integer(k_factor, "k_factor", 1, MOST_K_FACTOR))

    def set_ef_search(self, ef_search: int) -> None:
        """Sets how many candidates an HNSW search keeps, which is Faiss's efSearch. The default is 16."""
        self._set("efSearch", _checks.integer(ef_search, "ef_search", 1, INT32_MAX))

    def set_ef_construction(self, ef_construction: int) -> None:
        """Sets how many candidates later adds to an HNSW index keep, which is efConstruction. The default is 40."""
        count = _checks.integer(ef_construction, "ef_construction", 1, INT32_MAX)
        self._set("efConstruction", count)

    def set_ht(self, ht: int) -> None:
        """Makes a PQ search skip codes that differ from the query's in `ht` bits or more. The default, 0, skips none.

        The file of an IVF-PQ index does not keep it.
        """
        self._set("ht", _checks.integer(ht, "ht", 0, INT32_MAX))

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
        """Sets the quickest `nprobe`, `ef_search` and `k_factor` that reach `recall`, or only reports the nearest.

        `exact` is a Flat index of the same vectors and ids. IVF-Flat, HNSW over float32 and RFlat need none.
        """
        truth = None if exact is None else _checks.instance(exact, Index, "exact")._handle
        goal = _checks.integer(k, "k", 1, MOST_K), _checks.real(recall, "recall")
        given, options = self._vectors(queries, "queries"), _options.reporting(progress, timeout, self._reporting)
        with given.work(stream) as work:
            address = given.place(work, options)
            nprobe, width, factor, reached, seconds = _native.index_tune(
                self._handle, given.count, address, *goal, truth, options
            )
        return Tuning(
            nprobe=nprobe or None,
            ef_search=width or None,
            k_factor=int(factor) or None,
            recall=reached,
            seconds=seconds,
        )

    def copy(self, *, device: Device | None = None, resources: Resources | None = None) -> Self:
        """An independent copy, by default on the same device and with the same resources."""
        resources = self._resources if resources is None else or_default(resources)
        number = self._device if device is None else _placement.number_of(device)
        return self._like(_native.index_copy(self._handle, number, resources._handle), resources)

    def distribute(self, devices: Sequence[Device], *, layout: _placement.Layout = "shards") -> Self:
        """A copy with a shard, or a replica, on each of `devices`, which may repeat. It acts as one index."""
        return self._like(_placement.distribute(self._handle, devices, layout, self._resources), self._resources)

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` would write."""
        return _serial.to_bytes(self._handle)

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
        with self._changing():
            _native.index_reserve(self._handle, _checks.integer(n, "n"))

    def rerank_from(self, place: Literal["device", "host"] | os.PathLike[str]) -> None:
        """Moves the rows that re-rank to the index's device, to host memory, or to a nameless file in a folder."""
        with self._changing():
            if isinstance(place, os.PathLike):
                _abi.call("nearside_index_rerank_in_file", self._handle, _checks.path(place))
            else:
                _abi.call("nearside_index_rerank_on_host", self._handle, _checks.choice(place, _PLACES, "place"))

    def trim(self) -> None:
        """Merges away the dead rows, and frees the room that reserving, growth and removals left unused."""
        with self._changing():
            _native.index_trim(self._handle)

    def statistics(self) -> IndexStatistics:
        """Reads the counts as of the last finished change, without waiting for one."""
        return IndexStatistics(**_native.index_statistics(self._handle))

    def warm_up(self, n: int, k: int) -> None:
        """Makes the streams, kernels and scratch ready for searches of `n` queries."""
        _native.index_warm_up(self._handle, _checks.integer(n, "n"), _checks.integer(k, "k", 1, MOST_K))

    def _refuse_in_callback(self) -> None:
        # This thread is in a progress callback, whose call holds the index's lock.
        if self._reporting and threading.get_ident() in self._reporting:
            raise RuntimeError("a progress callback cannot use its index")

    @property
    def _handle(self) -> _native.Handle:
        self._refuse_in_callback()
        return self._unguarded

    def _changing(self) -> Gate:
        self._refuse_in_callback()
        return self._gate

    def _set(self, name: str, value: int) -> None:
        with reworded():
            _native.index_set(self._handle, name, value)

    def _vectors(self, array: Array, name: str) -> Vectors:
        return Vectors(_vectors.matrix(array, self._resources, name, self._dim), self._resources, self._device, name)

    @functools.cached_property
    def _is_graph(self) -> bool:
        return _contents.setting(self._handle, "efSearch") > 0

    def _width(self, ef_search: int | None) -> int | None:
        if ef_search is not None and not self._is_graph:  # The library would ignore it.
            raise InvalidArgumentError("ef_search is for HNSW indexes, and this is not one")
        return ef_search

    def _batch_work(self, capsules: tuple[object, object], options: _native.Options, stream: Stream | None) -> Work:
        device = CPU if _native.batch_device_type(capsules) == ARROW_CPU else self._device
        work = Work(self._resources, device, stream, [], capsules, options)
        options.stream, work.argument = work.stream, "batch"
        return work
