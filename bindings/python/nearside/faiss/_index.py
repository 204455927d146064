"""The base of the indexes of floats."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _contents, _index, _native, _options, _outline, _search, _serial
from .._checks import INT32_MAX, INT64_MIN
from .._errors import InvalidArgumentError
from .._operands import Array
from .._options import Progress
from .._resources import Resources
from .._vectors import Vectors
from . import _arrays, _selectors
from ._arrays import Result
from ._constants import METRIC_L2
from ._object import Native, Object, ShapeError, lacking, positive
from ._selectors import IDSelector, SearchParameters

FREE = "faiss_Index_free"

# The first cast that succeeds names the class. For the kinds that have no cast, the tag in the file does.
_CASTS = (
    "IndexFlatL2 IndexFlatIP IndexFlat IndexIDMap2 IndexIDMap IndexPreTransform IndexRefineFlat IndexIVFFlat "
    "IndexIVFScalarQuantizer IndexScalarQuantizer IndexLSH"
)
TAG_CLASSES = {
    "IwPQ": "IndexIVFPQ",
    "IxPq": "IndexPQ",
    "IHNf": "IndexHNSWFlat",
    "IHNs": "IndexHNSWSQ",
    "IHNp": "IndexHNSWPQ",
    "IHNr": "IndexHNSWRaBitQ",
    "IHN2": "IndexHNSW",
    "IwQR": "IndexIVFPQR",
    "IPfs": "IndexPQFastScan",
    "IwPf": "IndexIVFPQFastScan",
    "IxRq": "IndexResidualQuantizer",
    "IwRQ": "IndexIVFResidualQuantizer",
    "INSf": "IndexNSGFlat",
    "INSs": "IndexNSGSQ",
    "INSp": "IndexNSGPQ",
    "Imiq": "MultiIndexQuantizer",
    "IxRF": "IndexRefine",
    **dict.fromkeys(("Ixrq", "Ixrr"), "IndexRaBitQ"),
    **dict.fromkeys(("Iwrq", "Iwrr"), "IndexIVFRaBitQ"),
    "Irfn": "IndexRaBitQFastScan",
    "Iwrn": "IndexIVFRaBitQFastScan",
}


def metric_of(metric: int) -> int:
    return _checks.integer(metric, "metric", 0, INT32_MAX)


def from_factory(d: int, description: str, metric: int) -> _native.Handle:
    text = _checks.text(description, "description").encode()
    return _abi.make("faiss_index_factory", FREE, positive(d, "d"), text, metric_of(metric))


def _class_name(handle: _native.Handle) -> str:
    if _outline.member_count(handle) > 0:
        return "IndexShards" if _abi.value(ctypes.c_void_p, "faiss_IndexShards_at", handle, 0) else "IndexReplicas"
    for name in _CASTS.split():
        if _abi.is_a(name, handle):
            return name
    return TAG_CLASSES.get(_outline.tag_of(handle), "IndexIVF" if _abi.is_a("IndexIVF", handle) else "Index")


def wrap(handle: _native.Handle, *, as_gpu: bool = False) -> Any:
    """The object, of the most specific class, for a new handle that owns its parts."""
    name = _class_name(handle)
    kind = Index._classes.get(f"Gpu{name}" if as_gpu else name) or Index._classes.get(name, Index)
    return kind.__new__(kind)._own(handle)


class Index(Object):
    """Any index of floats. Inputs are arrays of shape (n, d); results are tensors if the input is a PyTorch tensor."""

    _classes: ClassVar[dict[str, type["Index"]]] = {}
    # What search parameters and settings must know of this layer: "IVF", "HNSW", "Refine" or nothing.
    _kind = ""
    # The same for the layers inside that have no object.
    _hidden_kinds: tuple[str, ...] = ()
    # Whether a range search lists its hits by id, as programs expect of Faiss's flat kinds, instead of best first.
    _hits_by_id = False
    # The C class and the getter of the index inside this one.
    _part_getter: tuple[str, str] | None = None

    _core: _index.Index
    _parts: list["Index"]

    # The quantizer that the caller gave, if this index has only a copy of it.
    _original: "Index | None" = None

    verbose: bool = False
    ntotal = Native("Index", int, ctypes.c_int64)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith(__package__ or ""):
            Index._classes.setdefault(cls.__name__, cls)

    def __init__(self, *arguments: object) -> None:
        lacking(f"a constructor for {type(self).__name__}, which is only a base class")

    @functools.cached_property
    def _users(self) -> "weakref.WeakSet[Index]":
        """The indexes that this one is a part of."""
        return weakref.WeakSet()

    def _use(self, handle: _native.Handle, *parts: "Index") -> Self:
        """Takes a handle that borrows `parts`."""
        self._core = _index.Index.__new__(_index.Index)._take(handle, Resources.default())
        self._parts = []
        for part in parts:
            self._attach(part)
        return self

    def _own(self, handle: _native.Handle) -> Self:
        """Takes a handle that owns its parts. Each gets an object that owns it instead, and so can outlive this."""
        if self._part_getter is None:
            return self._use(handle)
        kind, getter = self._part_getter
        _abi.run(f"faiss_{kind}_set_own_fields", handle, 0)
        return self._use(handle, wrap(_abi.adopt(_abi.value(ctypes.c_void_p, f"faiss_{kind}_{getter}", handle), FREE)))

    def _attach(self, part: "Index") -> None:
        self._parts.append(part)
        part._users.add(self)
        if self._kind != "IVF":
            for layer in part._layers():  # They change through this index.
                layer._core._gate = self._core._gate

    def _layers(self) -> Iterator["Index"]:
        """This index and all that hold its vectors, which a quantizer does not."""
        yield self
        if self._kind != "IVF":
            for part in self._parts:
                yield from part._layers()

    def _kinds(self) -> set[str]:
        return {kind for layer in self._layers() for kind in (layer._kind, *layer._hidden_kinds)}

    @property
    def _handle(self) -> _native.Handle:
        return self._core._handle

    def _outline(self) -> _outline.Record:
        return _outline.read(self._handle)

    def _before_change(self, name: str) -> None:
        pass

    def _set(self, name: str, value: float) -> None:
        """Changes a setting of ParameterSpace."""
        with self._core._gate:
            _native.index_set(self._handle, name, value)

    def _setting(self, name: str) -> int:
        return _contents.setting(self._handle, name)

    def _copied_from(self, source: "Index") -> Self:
        """Takes the settings that only Python holds."""
        lists = next((layer for layer in source._layers() if layer._kind == "IVF"), None)
        for layer in self._layers():
            if lists is not None and layer._kind == "IVF":
                layer._inherit(lists)
        self.verbose = source.verbose
        return self

    def _inherit(self, source: Any) -> None:
        pass

    def _rewrite(self, patches: dict[str, bytes], what: str) -> None:
        """Changes a value that the C ABI has no setter for, by patching the index's file and reading that back."""
        if self._users:
            lacking(f"a way to change {what} of an index that is inside another; change it before wrapping")
        file = bytearray(_serial.to_bytes(self._handle))
        offsets = self._outline().offsets
        for name, data in patches.items():
            file[offsets[name] : offsets[name] + len(data)] = data
        self._reread(bytes(file), self._core._device)

    def _reread(self, file: bytes, device: int, quantizer: "Index | None" = None) -> None:
        """Becomes the index in `file`. A quantizer that no other index uses becomes the one in the file."""
        parts = self.__dict__.get("_parts", [])
        unsaved = {name: self._setting(name) for name in ("max_codes", "ht")} if "_core" in self.__dict__ else {}
        self._own(_serial.read(_serial.source_of(file), device, Resources.default()._handle))
        if parts:
            quantizer = parts[0]
            quantizer._users.discard(self)
        if quantizer is not None and not quantizer._users and not quantizer._parts:
            self._attach(quantizer._use(self._parts.pop()._handle))
        elif quantizer is not None:
            self._original = quantizer
        for name, value in unsaved.items():
            if value > 0:
                self._set(name, value)

    def __reduce__(self) -> tuple[Callable[[bytes], "Index"], tuple[bytes]]:
        return _unpickle, (_serial.to_bytes(self._handle),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Reads a pickle that Faiss wrote."""
        self._own(_serial.read_by_environment(_serial.source_of(state["this"])))

    def __repr__(self) -> str:
        if "_core" not in self.__dict__:
            return object.__repr__(self)
        return f"<nearside.faiss.{type(self).__name__} d={self.d} ntotal={self.ntotal} device={self._core.device!r}>"

    @property
    def d(self) -> int:
        return self._core.dim

    @property
    def metric_type(self) -> int:
        return int(_abi.value(ctypes.c_int, "faiss_Index_metric_type", self._handle))

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric == self.metric_type:
            return
        if self._kind in ("HNSW", "Refine") or self.ntotal > 0 or len(list(self._layers())) > 1:
            lacking("a way to change metric_type of this index; give the metric to its constructor")
        if max(metric_of(metric), self.metric_type) > METRIC_L2:
            lacking("a way to change metric_type except between L2 and inner product; give it to the constructor")
        self._rewrite({"metric_type": struct.pack("<i", metric)}, "metric_type")

    @property
    def metric_arg(self) -> float:
        return float(self._outline().values.get("metric_arg", 0))

    @metric_arg.setter
    def metric_arg(self, value: float) -> None:
        if value != self.metric_arg:
            if self.metric_type <= METRIC_L2 or self._parts or self._kind:
                lacking("metric_arg, except for a Flat index with METRIC_Lp")
            self._rewrite({"metric_arg": struct.pack("<f", _checks.real(value, "metric_arg"))}, "metric_arg")

    @property
    def is_trained(self) -> bool:
        return self._core.is_trained

    def _vectors(self, x: Array) -> Vectors:
        return Vectors(_arrays.matrix(x, self.d), self._core.resources, self._core._device, "x")

    def _progress(self) -> Progress | None:
        def show(stage: str, done: int, total: int) -> None:
            print(f"{type(self).__name__}: {stage} {done}/{total}", flush=True)

        return show if any(layer.verbose for layer in self._layers()) else None

    def _prepare_training(self, x: Array | None) -> None:
        """Does the part of training that only Python has the settings for. `x` is None behind a transform."""
        for part in self._parts:
            part._prepare_training(x)

    def train(self, x: Array) -> None:
        _arrays.matrix(x, self.d)
        self._prepare_training(x)
        given, options = self._vectors(x), _options.reporting(self._progress(), None, self._core._reporting)
        with given.work(None) as work:
            _native.index_train(self._handle, given.count, given.place(work, options), options)

    def add(self, x: Array) -> None:
        self._add(self._vectors(x), None)

    def add_with_ids(self, x: Array, ids: Array) -> None:
        given = self._vectors(x)
        self._add(given, _arrays.ids(ids, (given.count,)))

    def _add(self, given: Vectors, ids: NDArray[np.int64] | None) -> None:
        self._core._add(given, ids, None, None)
        if (progress := self._progress()) is not None:
            progress("adding", given.count, given.count)

    def search(
        self, x: Array, k: int, *, params: SearchParameters | None = None, D: Result = None, I: Result = None
    ) -> tuple[Result, Result]:
        """Returns the distances and ids of each query's `k` best vectors. Id -1 pads a row."""
        if _checks.integer(k, "k", INT64_MIN, _options.MOST_K) < 1:
            raise ShapeError(f"k is {k}; it must be at least 1")
        options, _kept = _selectors.options_of(params, self._kinds, self._core.ids)
        if D is None and I is None and (rows := _arrays.plain(x, self._core._dim)) is not None:
            # The general path takes several times as long as a search of a small index.
            count = len(rows)
            distances, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
            addresses = distances.ctypes.data, ids.ctypes.data
            _native.index_search(self._handle, count, rows.ctypes.data, int(k), *addresses, options)
            return distances, ids
        distances, ids = _search.nearest(self._handle, self._vectors(x), k, options)
        return _arrays.like(x, distances, D, "D"), _arrays.like(x, ids, I, "I")

    def assign(self, x: Array, k: int = 1, labels: Result = None) -> Result:
        return self.search(x, k, I=labels)[1]

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Result, Result, Result]:
        """Returns (lims, D, I). The hits of query i are lims[i]:lims[i + 1]."""
        options, _kept = _selectors.options_of(params, self._kinds, self._core.ids)
        limits, distances, ids = _search.within(self._handle, self._vectors(x), thresh, options)
        if self._hits_by_id:
            order = np.lexsort((ids, np.repeat(np.arange(len(limits) - 1), np.diff(limits))))
            distances, ids = distances[order], ids[order]
        lims = _arrays.like(x, limits)
        return lims.view(np.uint64) if lims is limits else lims, _arrays.like(x, distances), _arrays.like(x, ids)

    def search_and_reconstruct(
        self,
        x: Array,
        k: int,
        *,
        params: SearchParameters | None = None,
        D: Result = None,
        I: Result = None,
        R: Result = None,
    ) -> tuple[Result, Result, Result]:
        """`search`, and the vectors of its results, with NaN for padding."""
        distances, labels = self.search(x, k, params=params, D=D, I=I)
        ids = _arrays.ids(labels, tuple(labels.shape))
        rows = np.full((*ids.shape, self.d), np.nan, np.float32)
        rows[ids != -1] = self._core.reconstruct(ids[ids != -1])
        return distances, labels, _arrays.like(x, rows, R, "R")

    def reset(self) -> None:
        self._core.clear()

    def remove_ids(self, x: IDSelector | Array) -> int:
        return self._core.remove(_selectors.selector_of(x, self._core.ids))

    def reconstruct(self, key: int, x: Result = None) -> Result:
        return _arrays.like(None, self._core.reconstruct(_checks.integer(key, "key", INT64_MIN)), x, "x")

    def reconstruct_batch(self, key: Array, x: Result = None) -> Result:
        return _arrays.like(key, self._core.reconstruct(_arrays.ids(key, name="key")), x, "x")

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Result = None) -> Result:
        first = _checks.integer(n0, "n0", INT64_MIN)
        count = _checks.integer(self.ntotal - first if ni == -1 else ni, "ni", 0, self.ntotal)
        rows = np.empty((count, self.d), np.float32)
        if count > 0:
            _native.index_reconstruct_run(self._handle, first, count, rows.ctypes.data)
        return _arrays.like(None, rows, x, "x")

    def sa_code_size(self) -> int:
        return int(_abi.fetch(ctypes.c_size_t, "faiss_Index_sa_code_size", self._handle))

    def sa_encode(self, x: Array, codes: Result = None) -> Result:
        rows = _arrays.floats(x, self.d)
        made = np.empty((len(rows), self.sa_code_size()), np.uint8)
        _abi.call("faiss_Index_sa_encode", self._handle, len(rows), rows, made)
        return _arrays.like(x, made, codes, "codes")

    def sa_decode(self, codes: Array, x: Result = None) -> Result:
        given = _arrays.codes(codes, self.sa_code_size(), "codes")
        rows = np.empty((len(given), self.d), np.float32)
        _abi.call("faiss_Index_sa_decode", self._handle, len(given), given, rows)
        return _arrays.like(codes, rows, x, "x")

    def merge_from(self, otherIndex: "Index", add_id: int = 0) -> None:
        """Moves all vectors of `otherIndex` here, with `add_id` added to ids of its own."""
        other, shift = _checks.instance(otherIndex, Index, "otherIndex"), _checks.integer(add_id, "add_id", INT64_MIN)
        if other is self:
            raise InvalidArgumentError("otherIndex is this index")
        other._core.remove(np.empty(0, np.int64))  # Fails now if it could not be emptied afterwards.
        with self._core._gate:
            copied = shift == 0 and _contents.copy_codes(self._handle, other._handle)
        if copied:
            return other.reset()
        with other._core._gate.closed():
            rows, ids = _contents.rows_to_merge(self._handle, other._handle)
        if ids is None and shift != 0:
            raise InvalidArgumentError(f"add_id is {shift}; it must be 0 where ids are positions")
        self._core.add(rows, None if ids is None else ids + shift)
        other.reset()


def _unpickle(data: bytes) -> Index:
    index: Index = wrap(_serial.read_by_environment(_serial.source_of(data)))
    return index
