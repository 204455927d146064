"""Indexes with inverted lists."""

import copy
import ctypes
import struct
from typing import Any

import numpy as np

from .. import _abi, _checks, _contents, _serial
from .._checks import INT64_MIN
from .._errors import InvalidArgumentError, UnsupportedError
from .._memory import CPU
from .._operands import Array
from .._options import MOST_K
from . import _arrays
from ._arrays import Pointer, Result
from ._clustering import Clustering, ClusteringParameters
from ._constants import METRIC_INNER_PRODUCT, METRIC_L2
from ._index import FREE, Index, from_factory, metric_of, wrap
from ._object import Fixed, Native, Object, lacking, positive
from ._quantizers import ProductCoded, ScalarQuantizer, product_name

# In a file, from the start of an IVF record to its quantizer, and of a Flat record with no vectors.
_IVF_HEAD = 37 + 16
_EMPTY_FLAT = 37 + 8


class DirectMap(Object):
    NoMap = 0
    Array = 1
    Hashtable = 2

    def __init__(self, index: "IndexIVF") -> None:
        self._index = index

    @property
    def type(self) -> int:
        return int(self._index._outline()["direct_map"])

    def no(self) -> bool:
        return self.type == self.NoMap


class InvertedLists(Object):
    """A read-only view of an index's lists."""

    def __init__(self, index: "IndexIVF") -> None:
        self._index = _checks.instance(index, IndexIVF, "index")

    @property
    def nlist(self) -> int:
        return self._index.nlist

    @property
    def code_size(self) -> int:
        return self._index.code_size

    def list_size(self, list_no: int) -> int:
        return self._index.get_list_size(list_no)

    def get_ids(self, list_no: int) -> Pointer:
        with self._index._core._gate.closed():
            return Pointer(_arrays.frozen(_contents.list_ids(self._index._handle, self._index._list(list_no))))

    def release_ids(self, list_no: int, ids: Pointer) -> None:
        pass

    def compute_ntotal(self) -> int:
        return self._index.ntotal

    def imbalance_factor(self) -> float:
        return float(_abi.value(ctypes.c_double, "faiss_IndexIVF_imbalance_factor", self._index._handle))

    def print_stats(self) -> None:
        _abi.run("faiss_IndexIVF_print_stats", self._index._handle)


class IndexIVF(Index):
    _kind = "IVF"
    _part_getter = "IndexIVF", "quantizer"
    _cp: ClusteringParameters | None = None

    own_fields: bool = False
    nlist = Native("IndexIVF", int, ctypes.c_size_t)
    parallel_mode: int = 0
    clustering_index = Fixed(None)

    def _from_code(self, quantizer: Index, d: int, nlist: int, code: str, metric: int) -> None:
        """For the codes that the C ABI has no constructor for: puts the quantizer into the file of a new index."""
        _shape(quantizer, d, nlist)
        if quantizer.d != d:
            raise InvalidArgumentError(f"the quantizer has d = {quantizer.d}; it must have d = {d}")
        blank = wrap(from_factory(d, f"IVF{int(nlist)},{code}", metric))
        file = _serial.to_bytes(blank._handle)
        file = file[:_IVF_HEAD] + _serial.to_bytes(quantizer._handle) + file[_IVF_HEAD + _EMPTY_FLAT :]
        try:
            self._reread(file, quantizer._core._device, quantizer)
        except UnsupportedError:  # Some codes run only on the CPU, where the factory too would put them.
            self._reread(file, CPU, quantizer)

    def _default_cp(self) -> ClusteringParameters:
        return ClusteringParameters(niter=10, spherical=self.metric_type == METRIC_INNER_PRODUCT)

    @property
    def cp(self) -> ClusteringParameters:
        """The settings of the k-means that finds the centroids."""
        if self._cp is None:
            self._cp = self._default_cp()
        return self._cp

    @cp.setter
    def cp(self, cp: ClusteringParameters) -> None:
        self._cp = copy.copy(_checks.instance(cp, ClusteringParameters, "cp"))

    def _prepare_training(self, x: Array | None) -> None:
        if self._original is not None and self._original.ntotal == self.nlist and self.quantizer.ntotal == 0:
            self.quantizer.add(self._original.reconstruct_n())
        if self._cp is None or self.quantizer.ntotal == self.nlist or self.ntotal > 0:
            return
        if self._cp._values() == self._default_cp()._values():
            return
        if x is None:
            lacking("a changed cp behind transforms that are not trained yet; train those first")
        Clustering(self.d, self.nlist, self._cp).train(x, self.quantizer)

    def _inherit(self, source: "IndexIVF") -> None:
        self._cp = copy.copy(source._cp)

    @property
    def nprobe(self) -> int:
        return int(_abi.value(ctypes.c_size_t, "faiss_IndexIVF_nprobe", self._handle))

    @nprobe.setter
    def nprobe(self, value: int) -> None:
        self._set("nprobe", _checks.integer(value, "nprobe", 1))

    @property
    def quantizer(self) -> Any:
        return self._parts[0]

    @property
    def invlists(self) -> InvertedLists:
        return InvertedLists(self)

    @property
    def direct_map(self) -> DirectMap:
        return DirectMap(self)

    @property
    def code_size(self) -> int:
        return int(self._outline().values.get("code_size", 4 * self.d))

    @property
    def max_codes(self) -> int:
        return self._setting("max_codes")

    @max_codes.setter
    def max_codes(self, value: int) -> None:
        self._set("max_codes", _checks.integer(value, "max_codes"))

    @property
    def by_residual(self) -> bool:
        return bool(self._outline().values.get("by_residual", False))

    @by_residual.setter
    def by_residual(self, value: bool) -> None:
        if bool(value) == self.by_residual:
            return
        if self.ntotal > 0 or isinstance(self, IndexIVFFlat):
            lacking("a way to change by_residual of IVF-Flat, or of an index that holds vectors")
        self._rewrite({"by_residual": struct.pack("?", value)}, "by_residual")
        if bool(value) != self.by_residual:
            lacking("residuals in a direct code")

    def _list(self, list_no: int) -> int:
        return _checks.integer(list_no, "list_no", 0, self.nlist - 1)

    def get_list_size(self, list_no: int) -> int:
        return int(_abi.value(ctypes.c_size_t, "faiss_IndexIVF_get_list_size", self._handle, self._list(list_no)))

    def coarse_code_size(self) -> int:
        return ((self.nlist - 1).bit_length() + 7) // 8

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        with self._core._gate:
            _abi.call("faiss_IndexIVF_make_direct_map", self._handle, bool(new_maintain_direct_map))

    def set_direct_map_type(self, type: int) -> None:
        """Either kind allows what both do, and the library chooses between them by the ids."""
        self.make_direct_map(_checks.integer(type, "type", 0, DirectMap.Hashtable) != DirectMap.NoMap)

    def merge_from(self, otherIndex: Index, add_id: int = 0) -> None:
        other, shift = _checks.instance(otherIndex, Index, "otherIndex"), _checks.integer(add_id, "add_id", INT64_MIN)
        with self._core._gate, other._core._gate:
            _abi.call("faiss_IndexIVF_merge_from", self._handle, other._handle, shift)

    def copy_subset_to(self, other: "IndexIVF", subset_type: int, a1: int, a2: int) -> None:
        subset = _checks.integer(subset_type, "subset_type", 0, 4), _checks.integer(a1, "a1", INT64_MIN)
        with _checks.instance(other, IndexIVF, "other")._core._gate:
            last = _checks.integer(a2, "a2", INT64_MIN)
            _abi.call("faiss_IndexIVF_copy_subset_to", self._handle, other._handle, *subset, last)

    def search_preassigned(
        self, x: Array, k: int, Iq: Array, Dq: Array | None, *, D: Result = None, I: Result = None
    ) -> tuple[Result, Result]:
        """Searches the `nprobe` lists that `Iq` names for each query. `Dq` is not needed."""
        rows, width = _arrays.floats(x, self.d), _checks.integer(k, "k", 1, MOST_K)
        distances, ids = np.empty((len(rows), width), np.float32), np.empty((len(rows), width), np.int64)
        with self._core._gate.closed():  # The library reads as many lists as nprobe says, so that must not change.
            lists = np.ascontiguousarray(_arrays.ids(Iq, (len(rows), self.nprobe), "Iq")[:, : self.nlist])
            arguments = len(rows), rows, width, lists, None, distances, ids, 0
            _abi.call("faiss_IndexIVF_search_preassigned", self._handle, *arguments)
        return _arrays.like(x, distances, D, "D"), _arrays.like(x, ids, I, "I")

    def update_vectors(self, keys: Array, x: Array) -> None:
        rows = _arrays.floats(x, self.d)
        ids = _arrays.ids(keys, (len(rows),), "keys")
        self._core.reconstruct(ids)  # An upsert would add an id that is missing.
        self._core.upsert(rows, ids)


def _shape(quantizer: Index, d: int, nlist: int) -> tuple[object, int, int]:
    return _checks.instance(quantizer, Index, "quantizer")._handle, positive(d, "d"), positive(nlist, "nlist")


class IndexIVFFlat(IndexIVF):
    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2) -> None:
        arguments = *_shape(quantizer, d, nlist), metric_of(metric)
        self._use(_abi.make("faiss_IndexIVFFlat_new_with_metric", FREE, *arguments), quantizer)


class IndexIVFScalarQuantizer(IndexIVF):
    def __init__(
        self, quantizer: Index, d: int, nlist: int, qtype: int, metric: int = METRIC_L2, by_residual: bool = True
    ) -> None:
        code = _checks.integer(qtype, "qtype", 0, 255), metric_of(metric), bool(by_residual)
        name = "faiss_IndexIVFScalarQuantizer_new_with_metric"
        self._use(_abi.make(name, FREE, *_shape(quantizer, d, nlist), *code), quantizer)

    @property
    def sq(self) -> ScalarQuantizer:
        return ScalarQuantizer._of(self)


class IndexIVFPQ(IndexIVF, ProductCoded):
    do_polysemous_training = Fixed(False)
    scan_table_threshold: int = 0
    use_precomputed_table: int = 0

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits_per_idx: int, metric: int = METRIC_L2
    ) -> None:
        self._from_code(quantizer, d, nlist, product_name(M, nbits_per_idx), metric)

    @property
    def polysemous_ht(self) -> int:
        return self._setting("ht")

    @polysemous_ht.setter
    def polysemous_ht(self, value: int) -> None:
        self._set("ht", _checks.integer(value, "polysemous_ht"))
