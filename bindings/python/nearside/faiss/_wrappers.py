"""Indexes around other indexes."""

import ctypes
import threading
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native, _outline
from .._checks import INT32_MAX
from .._errors import InvalidArgumentError
from .._operands import Array
from . import _selectors, _transforms, _views
from ._arrays import Items, Vector
from ._index import FREE, Index, wrap
from ._object import Native, lacking
from ._transforms import VectorTransform


class IndexIDMap(Index):
    _part_getter = "IndexIDMap", "sub_index"
    # The ids, and the count of changes at which they were read.
    _ids: tuple[int, NDArray[np.int64]] | None = None

    own_fields: bool = False

    def __init__(self, index: Index) -> None:
        kind = "IndexIDMap2" if isinstance(self, IndexIDMap2) else "IndexIDMap"
        self._use(_abi.make(f"faiss_{kind}_new", FREE, _checks.instance(index, Index, "index")._handle), index)

    @property
    def index(self) -> Any:
        return self._parts[0]

    @property
    def id_map(self) -> Vector:
        return Vector("id_map of an IndexIDMap; an IndexIDMap2 allows it", self._read_ids)

    def _read_ids(self) -> NDArray[np.int64]:
        """Programs call id_map.at(i) in a loop, so the copy is kept until the next change."""
        changes, known = self._core.statistics().changes, self._ids
        if known is None or known[0] != changes:
            known = self._ids = changes, self._core.ids()
        return known[1]


class IndexIDMap2(IndexIDMap):
    @property
    def id_map(self) -> Vector:
        return Vector("id_map", self._read_ids, self._write_ids)

    def _write_ids(self, ids: NDArray[np.int64]) -> None:
        if (ids == -1).any():
            raise InvalidArgumentError("an id is -1, which results use for padding")
        with self._core._gate.closed():
            address, count = _abi.lent("faiss_IndexIDMap2_id_map", self._handle)
            if count != len(ids):
                raise InvalidArgumentError(f"there are {len(ids)} ids for {count} vectors")
            ctypes.memmove(address, ids.ctypes.data, ids.nbytes)
            self._ids = None
            self.construct_rev_map()

    def construct_rev_map(self) -> None:
        _abi.call("faiss_IndexIDMap2_construct_rev_map", self._handle)

    def check_consistency(self) -> None:
        pass


class IndexPreTransform(Index):
    """Takes an index, or a transform and an index."""

    _part_getter = "IndexPreTransform", "index"
    # The transform that this layer shares with its caller. Those from the factory or a file are only in the index.
    _given: VectorTransform | None = None

    own_fields: bool = False

    def __init__(self, ltrans: VectorTransform | Index, index: Index | None = None) -> None:
        if index is None:
            inner = _checks.instance(ltrans, Index, "index")
            self._use(_abi.make("faiss_IndexPreTransform_new_with", FREE, inner._handle), inner)
        else:
            self._wrap(_checks.instance(ltrans, VectorTransform, "ltrans"), _checks.instance(index, Index, "index"))

    def _wrap(self, transform: VectorTransform, index: Index) -> None:
        self._use(
            _abi.make("faiss_IndexPreTransform_new_with_transform", FREE, transform._handle, index._handle), index
        )
        self._given, transform._shared = transform, True

    def prepend_transform(self, ltrans: VectorTransform) -> None:
        # The C function is unsafe beside other calls. Wrapping what this has been so far gives the same index.
        if self._users:
            lacking("a way to add a transform to an index that is inside another")
        before = IndexPreTransform.__new__(IndexPreTransform)
        before._use(self._handle, *self._parts)._given = self._given
        self._wrap(_checks.instance(ltrans, VectorTransform, "ltrans"), before)

    @property
    def index(self) -> Any:
        inner = self._parts[0]
        return inner.index if isinstance(inner, IndexPreTransform) else inner

    @property
    def chain(self) -> Items[Any]:
        if self._given is not None:
            own = [self._given]
        else:
            own = [_transforms.view_of(self, i, it) for i, it in enumerate(self._outline().transforms)]
        inner = self._parts[0]
        return Items(own + (inner.chain if isinstance(inner, IndexPreTransform) else []))

    def _prepare_training(self, x: Array | None) -> None:
        if not any(getattr(layer, "_cp", None) for layer in self._layers()):
            return
        for transform in self.chain:
            x = transform.apply(x) if x is not None and transform.is_trained else None
        self.index._prepare_training(x)


class IndexRefine(Index):
    _kind = "Refine"

    own_fields: bool = False
    own_refine_index: bool = False

    def __init__(self, base_index: Index, refine_index: Index) -> None:
        lacking("IndexRefine with an index of your own to re-rank by; IndexRefineFlat keeps the vectors itself")

    def _own(self, handle: _native.Handle) -> Self:
        """The C ABI does not lend the base of an RFlat index, so only its kinds are known."""
        self._use(handle)
        tags = [layer.tag for layer in self._outline().layers()]
        self._hidden_kinds = tuple(
            "IVF" if it[1] == "w" else "HNSW" for it in tags if it.startswith(("Iw", "IHN", "INS"))
        )
        return self

    @property
    def base_index(self) -> Any:
        return self._parts[0] if self._parts else _views.base_of(self)

    @property
    def k_factor(self) -> float:
        return float(_abi.value(ctypes.c_float, "faiss_IndexRefineFlat_k_factor", self._handle))

    @k_factor.setter
    def k_factor(self, value: float) -> None:
        _abi.run("faiss_IndexRefineFlat_set_k_factor", self._handle, _selectors.k_factor(value))


class IndexRefineFlat(IndexRefine):
    def __init__(self, base_index: Index) -> None:
        base = _checks.instance(base_index, Index, "base_index")
        self._use(_abi.make("faiss_IndexRefineFlat_new", FREE, base._handle), base)


class _Group(Index):
    """Shards or replicas. With no `d` it takes that of its first member."""

    _c_name: str
    _member: str
    _owner_flag: str
    _shapeless = False

    own_indices: bool = False

    def _create(self, d: int, *options: bool) -> None:
        self._options, self._membership = options, threading.Lock()
        self._shapeless = _checks.integer(d, "d", 0, INT32_MAX) == 0
        self._use(_abi.make(f"faiss_{self._c_name}_new_with_options", FREE, max(int(d), 1), *options))

    def _own(self, handle: _native.Handle) -> Self:
        self._membership = threading.Lock()
        _abi.run(f"faiss_{self._c_name}_set_{self._owner_flag}", handle, 0)
        numbers = range(_outline.member_count(handle))
        members = [
            _abi.adopt(_abi.value(ctypes.c_void_p, f"faiss_{self._c_name}_at", handle, i), FREE) for i in numbers
        ]
        return self._use(handle, *(wrap(it, as_gpu=_native.index_facts(it)[2] >= 0) for it in members))

    @property
    def d(self) -> int:
        return 0 if self._shapeless else self._core.dim

    def count(self) -> int:
        return len(self._parts)

    def at(self, i: int) -> Any:
        return self._parts[_checks.integer(i, "i", 0, self.count() - 1)]

    def addIndex(self, index: Index) -> None:
        _checks.instance(index, Index, "index")
        if self._shapeless:
            self._create(index.d, *self._options)
        with self._membership, self._core._gate:
            _abi.call(f"faiss_{self._c_name}_add_{self._member}", self._handle, index._handle)
            self._attach(index)
            self._core._device = self._parts[0]._core._device

    def removeIndex(self, index: Index) -> None:
        with self._membership, self._core._gate:
            handle = _checks.instance(index, Index, "index")._handle
            _abi.call(f"faiss_{self._c_name}_remove_{self._member}", self._handle, handle)
            self._parts.remove(index)
            index._users.discard(self)

    def syncWithSubIndexes(self) -> None:
        """Members change only through the group, so it is always up to date."""


class IndexShards(_Group):
    _c_name, _member, _owner_flag = "IndexShards", "shard", "own_indices"

    successive_ids = Native("IndexShards", bool, ctypes.c_int, least=0)

    def __init__(self, d: int = 0, threaded: bool | None = None, successive_ids: bool = True) -> None:
        if isinstance(d, bool):  # Faiss also has the form (threaded, successive_ids).
            self._create(0, d, bool(successive_ids if threaded is None else threaded))
        else:
            self._create(d, bool(threaded), bool(successive_ids))

    def _create(self, d: int, *options: bool) -> None:
        if self._shapeless:  # It may have been set since.
            options = options[0], self.successive_ids
        super()._create(d, *options)

    def add_shard(self, index: Index) -> None:
        self.addIndex(index)

    def remove_shard(self, index: Index) -> None:
        self.removeIndex(index)


class IndexReplicas(_Group):
    _c_name, _member, _owner_flag = "IndexReplicas", "replica", "own_fields"

    def __init__(self, d: int = 0, threaded: bool = True) -> None:
        self._create(0 if isinstance(d, bool) else d, bool(threaded))

    def add_replica(self, index: Index) -> None:
        self.addIndex(index)

    def remove_replica(self, index: Index) -> None:
        self.removeIndex(index)
