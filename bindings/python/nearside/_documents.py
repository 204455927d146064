"""The methods of Index that work on documents: the vectors that share an id."""

import ctypes
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _checks, _host, _native, _options, _vectors
from ._dtypes import to_float32
from ._errors import InvalidArgumentError
from ._findings import Tuning
from ._operands import Array, Operand, describe, from_numpy
from ._options import MOST_K, Progress, Where
from ._streams import Stream
from ._structs import Sized
from ._vectors import Vectors
from ._work import Work

if TYPE_CHECKING:
    from ._index import Index

PerQuery: TypeAlias = list[Any] | tuple[Any, ...] | Array
Scores: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.int64]


class _Described(Sized):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("count", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in ("vectors", "limits", "weights", "candidates", "candidate_limits")),
    )


def _limits_of(lengths: Sequence[int] | Ids) -> Ids:
    limits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=limits[1:])
    return limits


class _Queries:
    """The arrays of a nearside_document_queries."""

    def __init__(
        self, index: "Index", queries: PerQuery, weights: PerQuery | None, candidates: PerQuery | None = None
    ) -> None:
        self._resources, self._dim = index._resources, index._dim
        rows, self.limits = self._listed(queries) if isinstance(queries, list | tuple) else self._stacked(queries)
        self.count = len(self.limits) - 1
        self.vectors = Vectors(rows, index._resources, index._device, "queries")
        self._arrays: dict[str, NDArray[Any]] = {"limits": self.limits}
        if weights is not None:
            self._arrays["weights"], limits = self._joined(weights, "weights", self._weights, np.float32)
            if not np.array_equal(limits, self.limits):
                raise InvalidArgumentError("weights must have a number for each vector of each query")
        if candidates is not None:
            joined = self._joined(
                candidates, "candidates", lambda ids: _vectors.id_array(ids, self._resources), np.int64
            )
            self._arrays["candidates"], self._arrays["candidate_limits"] = joined

    def place(self, work: Work, options: _native.Options) -> int:
        """The address of the struct, which lasts as long as this."""
        addresses = {name: array.ctypes.data for name, array in self._arrays.items()}
        self._described = _Described(count=self.count, vectors=self.vectors.place(work, options), **addresses)
        return ctypes.addressof(self._described)

    def _floats(self, array: Array, name: str) -> NDArray[Any]:
        operand = describe(array, self._resources, name)
        _vectors.require_real(operand, name)
        return to_float32(_host.view_or_copy(operand, self._resources))

    def _weights(self, array: Array) -> NDArray[Any]:
        return self._floats(array, "weights").reshape(-1)

    def _listed(self, queries: Sequence[Array]) -> tuple[Operand, Ids]:
        parts = []
        for number, query in enumerate(queries):
            part = self._floats(query, f"queries[{number}]")
            if part.shape != (0,) and (part.ndim not in (1, 2) or part.shape[-1] != self._dim):
                raise InvalidArgumentError(f"queries[{number}] has shape {part.shape}; it must be (n, {self._dim})")
            parts.append(part.reshape(-1, self._dim))
        rows = np.concatenate(parts) if parts else np.empty((0, self._dim), np.float32)
        return from_numpy(rows), _limits_of([len(part) for part in parts])

    def _stacked(self, queries: Array) -> tuple[Operand, Ids]:
        operand = describe(queries, self._resources, "queries")
        _vectors.require_real(operand, "queries")
        if len(operand.shape) not in (2, 3) or operand.shape[-1] != self._dim:
            raise InvalidArgumentError(
                f"queries has shape {operand.shape}; it must be (n, vectors, {self._dim}) or (n, {self._dim})"
            )
        if len(operand.shape) == 2:
            return operand, np.arange(operand.shape[0] + 1, dtype=np.int64)
        count, length, _ = operand.shape
        limits = np.arange(count + 1, dtype=np.int64) * length
        if operand.on_gpu and (count == 1 or operand.strides[0] == length * operand.strides[1]):
            return dataclasses.replace(operand, shape=(count * length, self._dim), strides=operand.strides[1:]), limits
        return from_numpy(_host.view_or_copy(operand, self._resources).reshape(-1, self._dim)), limits

    def _joined(
        self, given: PerQuery, name: str, read: Callable[[Array], NDArray[Any]], dtype: Any
    ) -> tuple[NDArray[Any], Ids]:
        each: Any = given
        if not isinstance(given, list | tuple):
            each = np.atleast_1d(_host.view_or_copy(describe(given, self._resources, name), self._resources))
        if len(each) != self.count:
            raise InvalidArgumentError(f"{name} has {len(each)} entries for {self.count} queries")
        parts = [read(part) for part in each]
        return np.concatenate([np.empty(0, dtype), *parts]), _limits_of([len(part) for part in parts])


@overload
def search_documents(
    self: "Index",
    queries: PerQuery,
    k: int,
    *,
    where: Where | None = None,
    weights: PerQuery | None = None,
    candidates: PerQuery | None = None,
    matches: Literal[False] = False,
    nprobe: int | None = None,
    k_factor: int | None = None,
    ef_search: int | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
) -> tuple[Scores, Ids]: ...


@overload
def search_documents(
    self: "Index",
    queries: PerQuery,
    k: int,
    *,
    where: Where | None = None,
    weights: PerQuery | None = None,
    candidates: PerQuery | None = None,
    matches: Literal[True],
    nprobe: int | None = None,
    k_factor: int | None = None,
    ef_search: int | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
) -> tuple[Scores, Ids, list[Ids]]: ...


def search_documents(
    self: "Index",
    queries: PerQuery,
    k: int,
    *,
    where: Where | None = None,
    weights: PerQuery | None = None,
    candidates: PerQuery | None = None,
    matches: bool = False,
    nprobe: int | None = None,
    k_factor: int | None = None,
    ef_search: int | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
) -> tuple[Any, ...]:
    """Returns the scores and ids of each query's `k` best documents, as NumPy arrays. Id -1 pads a row.

    A document is the vectors that share an id. Its score is the sum, over a query's vectors, of the best distance to
    any of them. `queries` is a list of arrays of shape (vectors, dim), or one array of shape (n, vectors, dim), or of
    shape (n, dim) for one vector each. `weights` has a factor for each vector of each query. With `candidates`, a list
    of ids for each query, it ranks only those. `matches=True` adds a third result: for each query an array of shape
    (vectors, k), with the number of the row in each document that matched each vector best. `where`, `nprobe`,
    `k_factor`, `ef_search`, `timeout` and `stream` are as for `search`.
    """
    k = _checks.integer(k, "k", 1, MOST_K)
    given = _Queries(self, queries, weights, candidates)
    options = _options.for_search(given.count, where, nprobe, k_factor, self._width(ef_search), timeout)
    scores, ids = np.empty((given.count, k), np.float32), np.empty((given.count, k), np.int64)
    rows = np.empty((given.vectors.count if matches else 0, k), np.int64)
    with given.vectors.work(stream) as work:
        outputs = scores.ctypes.data, ids.ctypes.data, rows.ctypes.data if matches else 0
        _native.index_search_documents(self._handle, given.place(work, options), k, *outputs, options)
    return (scores, ids, np.split(rows, given.limits[1:])[:-1]) if matches else (scores, ids)


def upsert_documents(
    self: "Index", vectors: Array, ids: Array, *, timeout: float | None = None, stream: Stream | None = None
) -> None:
    """Replaces whole documents in one change: removes every vector that has one of the `ids`, and adds these."""
    given, options = self._vectors(vectors, "vectors"), _options.plain(timeout)
    labels = _vectors.id_array(ids, self._resources, given.count)
    with self._changing(), given.work(stream) as work:
        address = given.place(work, options)
        _native.index_upsert_documents(self._handle, given.count, address, labels.ctypes.data, options)


def tune_documents(
    self: "Index",
    queries: PerQuery,
    k: int,
    recall: float,
    *,
    weights: PerQuery | None = None,
    exact: "Index | None" = None,
    progress: Progress | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
) -> Tuning:
    """Sets the least `nprobe` or `ef_search` with which `search_documents` reaches `recall`, or reports the nearest.

    `exact` is an index of the same documents. Without it the true ones are the best by the vectors as stored here.
    """
    from ._index import Index

    truth = None if exact is None else _checks.instance(exact, Index, "exact")._handle
    goal = _checks.integer(k, "k", 1, MOST_K), _checks.real(recall, "recall")
    given, options = _Queries(self, queries, weights), _options.reporting(progress, timeout, self._reporting)
    with given.vectors.work(stream) as work:
        found = _native.index_tune_documents(self._handle, given.place(work, options), *goal, truth, options)
    nprobe, width, reached, seconds = found
    return Tuning(nprobe=nprobe or None, ef_search=width or None, k_factor=None, recall=reached, seconds=seconds)
